"""Signed-in requests. A run holds no credential and no key, so it holds what each check of one concluded.

Like a clock read, that is a value and not a step. The claims of a token or a cookie get pseudonyms with the rest.
"""

import base64
import contextlib
import functools
import json
import sys
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypedDict

from runopsy_adapter import calls
from runopsy_adapter.recording.servers.buffer import Buffer
from runopsy_adapter.recording.wrapping import wrap_on_import
from runopsy_core.errors import CannotRestore

_SHORTEST_COMPARED = 16
"""User names are compared in constant time too."""
_MISUSE = (TypeError, AttributeError)
"""A fault of the caller's, which a fix may remove. It is no verdict on the credential."""


class _Check(NamedTuple):
    target: str
    credentials: int = 1
    """How many of its first arguments are secret."""


_CHECKS = (
    _Check("jwt.api_jwt:PyJWT.decode_complete"),
    _Check("jwt.api_jws:get_unverified_header"),
    _Check("jose.jwt:decode"),
    _Check("jose.jwt:get_unverified_header"),
    _Check("itsdangerous.serializer:Serializer.loads"),
    _Check("itsdangerous.timed:TimedSerializer.loads"),
    _Check("itsdangerous.signer:Signer.unsign"),
    _Check("itsdangerous.timed:TimestampSigner.unsign"),
    _Check("django.core.signing:Signer.unsign_object"),
    _Check("django.core.signing:Signer.unsign"),
    _Check("django.core.signing:TimestampSigner.unsign"),
    _Check("django.middleware.csrf:CsrfViewMiddleware._check_token", 0),
    _Check("django.contrib.auth.hashers:check_password", 2),
    _Check("django.contrib.auth.hashers:verify_password", 2),
    _Check("werkzeug.security:check_password_hash", 2),
    _Check("bcrypt:checkpw", 2),
    _Check("argon2:PasswordHasher.verify", 2),
    _Check("passlib.context:CryptContext.verify", 2),
    _Check("passlib.context:CryptContext.verify_and_update", 2),
    _Check("pwdlib:PasswordHash.verify", 2),
    _Check("pwdlib:PasswordHash.verify_and_update", 2),
    _Check("hmac:compare_digest", 2),
)
_replayed: dict[tuple[str, str], Any] = {}
"""In a replay: the last outcome by check and credential, for code that now asks once more."""


class _Outcome(TypedDict, total=False):
    """How a check ended. It has one of these keys."""

    raised: Exception
    returned: Any
    in_base64: Any


def _kept(outcome: Any) -> _Outcome:
    if isinstance(outcome, Exception):
        bare = type(outcome).__new__(type(outcome))  # With no cause, and none of the token's encoded claims.
        bare.args = outcome.args
        vars(bare).update({name: None if name == "payload" else item for name, item in vars(outcome).items()})
        return {"raised": bare}
    if isinstance(outcome, dict) and outcome.keys() == {"header", "payload", "signature"}:
        return {"returned": {**outcome, "signature": b""}}  # With it, the token could be put together again.
    if isinstance(outcome, bytes):
        # Starlette's session, which pseudonyms would not find inside base64.
        with contextlib.suppress(ValueError):
            return {"in_base64": json.loads(base64.b64decode(outcome, validate=True))}
    return {"returned": outcome}


def _given(kept: _Outcome) -> Any:
    if "raised" in kept:
        raise kept["raised"]
    return base64.b64encode(json.dumps(kept["in_base64"]).encode()) if "in_base64" in kept else kept["returned"]


def _texts(check: _Check, args: Any, kwargs: Any) -> list[str]:
    given = [*args, *kwargs.values()][: check.credentials]
    texts = [it.decode("latin-1") if isinstance(it, bytes) else it for it in given if isinstance(it, str | bytes)]
    return [it for it in texts if len(it) >= _SHORTEST_COMPARED or not check.target.startswith("hmac")]


def _checked(check: _Check, function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    context = calls.current()
    handler = context.handler if context else None
    if context is None or handler is None or not (handler.replaying or isinstance(handler, Buffer)):
        return function(*args, **kwargs)
    caller = f"sign-in:{check.target}"
    if check.target.startswith("hmac"):  # Drivers use it too, whenever they connect.
        caller += f":{sys._getframe(1).f_globals.get('__name__')}"
    elif salt := getattr(instance, "salt", None):  # Redacted, a session and a cookie of messages look alike.
        caller += f":{zlib.crc32(repr(salt).encode()):x}"

    def perform() -> Any:
        with calls.unrecorded():  # One check is built on another.
            return function(*args, **kwargs)

    if not isinstance(handler, Buffer):
        key, kept = (caller, repr(_texts(check, args, kwargs))), None
        with contextlib.suppress(CannotRestore):
            kept = _replayed[key] = handler.value(caller, context, lambda: _replayed.get(key))
        return perform() if kept is None else _given(kept)
    handler.hide(_texts(check, args, kwargs))
    try:
        outcome = perform()
    except _MISUSE:
        raise
    except Exception as error:
        handler.write_value(caller, context, _kept(error))
        raise
    handler.write_value(caller, context, _kept(outcome))
    return outcome


@functools.cache
def install() -> None:
    for check in _CHECKS:
        wrap_on_import(check.target, functools.partial(_checked, check))
