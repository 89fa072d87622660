"""Which headers of a request are part of what it asks for: all but those known to differ between equal requests."""

import contextlib
import datetime
import functools
import re
import time
from email.utils import parsedate_to_datetime

from runopsy_adapter.calls import Handler
from runopsy_adapter.wire.http import Headers, is_secret_header
from runopsy_core.run.implicit import ANY, Parts, digest
from runopsy_core.run.records import About, Implicit
from runopsy_core.secrets.redaction import PLACEHOLDER

_INCIDENTAL = re.compile(
    "|".join(
        (
            # How the message travels, and what sent it.
            r"host|connection|keep-alive|te|expect|via|proxy-.*|transfer-encoding|accept-encoding",
            r"content-(length|encoding|md5|digest)|digest|.*user-agent|x-stainless-.*|x-goog-api-client|amz-sdk-.*",
            r".*-(sdk|client)-(version|name|language|telemetry)|x-fern-.*|x-amz-(content-sha256|checksum-.*)",
            # When, and which attempt.
            r"(x-(amz-|ms-|goog-)?)?date|.*timestamp|.*-(attempt|retry|retries|timeout|deadline)(-count|-ms)?",
            r".*(idempotency|nonce).*",
            # Tracing.
            r"(.*-)?(trace|span|correlation|request|req|invocation|session|run)-?id|.*-trace(-context)?",
            r"trace(parent|state)|baggage|b3|x-b3-.*|x-datadog-.*|newrelic|request-context|x-request-start",
            # Proof of who asks.
            r".*(signature|hmac|csrf|xsrf|jwt|authorization).*|dpop|(x-)?token|.*-sig(n)?",
        )
    )
)
_RECENT_SECONDS = 600
_SIGNED = re.compile(r"(?i)(?<=[?&])(x-(amz|goog)-[\w-]+|sig|signature|jwt|policy|key-pair-id|awsaccesskeyid)=[^&]*")
"""What a server puts in a link to its own storage."""


@functools.lru_cache(1024)
def _counts(name: str) -> bool:
    return not (_INCIDENTAL.fullmatch(name) or is_secret_header(name))


def header_facts(handler: Handler, headers: Headers) -> About:
    """The request's headers as its implicit arguments. Their names are in lower case."""
    if handler.digest_key is None:
        return About()
    values: dict[str, list[str]] = {}
    for name, value in headers:
        if _counts(name) and (name, value) != ("accept", "*/*"):
            values.setdefault(name, []).append(value.partition(";")[0] if name == "content-type" else value)
    parts: Parts = {}
    for name, lines in values.items():
        text = ",".join(lines).encode(errors="backslashreplace").decode()
        if "REDACTED" in text or handler.redactor.spans(text) or (not name.startswith("if-") and _is_now(text)):
            parts[f"headers/{name}"] = ANY
        else:
            # SDKs join their beta flags from a set.
            tree = sorted(text.split(",")) if name.endswith("-beta") else handler.as_recorded(text)
            parts[f"headers/{name}"] = digest(tree, handler.digest_key)
    return About(implicit=Implicit(key=handler.digest_key, parts=parts))


def secrets_carried(handler: Handler, url: str, headers: Headers, body: bytes) -> About:
    """Any secret in the URL and, anywhere in the request, the value of a secret variable."""

    def found_in(text: str) -> set[str]:
        return {placeholder for _, _, placeholder in handler.redactor.spans(text, by_context=False)}

    rest = "\n".join(
        [url, *(value for name, value in headers if name != "proxy-authorization"), body.decode("latin-1")]
    )
    found = (found_in(rest) - {PLACEHOLDER}) | (found_in(_SIGNED.sub("", url)) if handler.replaying else set())
    return About(secrets=sorted(found)) if found else About()


def _is_now(text: str) -> bool:
    """Whether a header of any name only says when the request was made."""
    moments = []
    with contextlib.suppress(ValueError, OverflowError):
        if text.endswith(("GMT", "0000")) and "," in text:
            moments = [parsedate_to_datetime(text).timestamp()]
        elif ":" in text:
            moments = [datetime.datetime.fromisoformat(text).timestamp()]
        elif text[:1].isdigit():
            moments = [float(text) / unit for unit in (1, 1e3, 1e6, 1e9)]
    return any(abs(moment - time.time()) < _RECENT_SECONDS for moment in moments)
