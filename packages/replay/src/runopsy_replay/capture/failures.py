"""What counts as a failure: the same rule where it is captured and where it is replayed."""

import contextlib
import sys
from collections.abc import Collection, Mapping
from http import HTTPStatus
from typing import Any

StatusCode = int | str
ERROR_KEY = "runopsy.error"
"""In a request's scope or environ: the exception that a framework turned into a response."""
_CODE_FIELDS = ("code", "error_code", "error", "detail")


class FailedResponse(Exception):
    """A failure that no exception shows. It is in plain words, since a signature leaves numbers out."""


class NotReached(Exception):
    """In a replay: the request did not fail, and neither did it get to where it had failed."""


def listed_code(value: Any, codes: Collection[StatusCode], depth: int = 0) -> StatusCode | None:
    """A listed code in a result such as `{"error": {"code": "card_declined"}}`."""
    for name in _CODE_FIELDS if codes and depth < 3 else ():
        field = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
        if isinstance(field, int | str) and field in codes:
            return field
        if field is not None and (found := listed_code(field, codes, depth + 1)) is not None:
            return found
    return None


def failure_of_result(name: str, result: Any, codes: Collection[StatusCode]) -> FailedResponse | None:
    code = listed_code(result, codes)
    return None if code is None else FailedResponse(f"{name} gave the code {str(code).lower()}")


def is_failing(status: int, codes: Collection[StatusCode]) -> bool:
    return status >= 500 or status in codes


def failure_of_response(
    endpoint: str | None, status: int, body: bytes, codes: Collection[StatusCode]
) -> FailedResponse | None:
    name = f"the endpoint {endpoint}" if endpoint else "the application"
    if is_failing(status, codes):
        phrase = next((known.phrase.lower() for known in HTTPStatus if known == status), "status")
        return FailedResponse(f"{name} answered {phrase} ({status})")
    if not body:
        return None
    from runopsy_adapter.wire.bodies import parse_json

    return failure_of_result(name, parse_json(body), codes)


def _note_flask_error(sender: object, exception: BaseException, **_: object) -> None:
    sys.modules["flask"].request.environ[ERROR_KEY] = exception


def listen_to_flask() -> None:
    """Flask answers 500 by itself, and only a signal says why."""
    if flask := sys.modules.get("flask"):
        with contextlib.suppress(AttributeError, RuntimeError):
            flask.got_request_exception.connect(_note_flask_error)


def flask_endpoint() -> str | None:
    flask = sys.modules.get("flask")
    return flask.request.endpoint if flask and flask.has_request_context() else None
