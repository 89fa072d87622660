"""What HTTP requests and headers mean to a recording, whichever client sent them."""

import base64
import contextlib
import re
from urllib.parse import urlsplit

from runopsy_core.redaction import PLACEHOLDER, Redactor, is_secret_field

Headers = list[tuple[str, str]]
_TELEMETRY = re.compile(
    r"/v1/(traces|metrics|logs|traces/ingest)$|/api/public/(ingestion|otel/.*)$|/runs/(batch|multipart)$"
)
_TELEMETRY_HOSTS = ("smith.langchain.com", ".pydantic.dev", ".pydantic.info")
_TELEMETRY_AGENTS = ("otel-otlp", "langsmith", "langfuse", "logfire")
_TRANSPORT_HEADERS = frozenset({"content-length", "transfer-encoding", "connection", "keep-alive", "date"})


def is_telemetry(url: str, headers: dict[str, str]) -> bool:
    parts = urlsplit(url)
    if (parts.hostname or "").endswith(_TELEMETRY_HOSTS) or headers.get("user-agent", "").lower().startswith(
        _TELEMETRY_AGENTS
    ):
        return True
    marked = "protobuf" in headers.get("content-type", "") or "traces=" in headers.get("openai-beta", "")
    return bool(_TELEMETRY.search(parts.path)) and (marked or parts.path.endswith(("/traces", "/ingest")))


def endpoint(method: str, url: str) -> str:
    """A bare request's step name, which is also how a rule names it."""
    parts = urlsplit(url)
    return f"{method} {parts.netloc.rpartition('@')[2]}{parts.path or '/'}"


def is_secret_header(name: str) -> bool:
    return is_secret_field(name) or (name.endswith(("-token", "-key", "-auth")) and "idempotency" not in name)


def learn_secrets(headers: Headers, redactor: Redactor) -> None:
    for name, value in headers:
        if name in ("cookie", "set-cookie"):
            for pair in value.split(";")[: 1 if name == "set-cookie" else None]:
                _learn_if_random(pair.partition("=")[2].strip(), redactor)
        elif is_secret_header(name):
            scheme, _, credential = value.rpartition(" ")
            _learn_if_random(credential, redactor)
            if scheme.lower() == "basic":
                with contextlib.suppress(ValueError):
                    _learn_if_random(base64.b64decode(credential).decode().partition(":")[2], redactor)


def _learn_if_random(value: str, redactor: Redactor) -> None:
    # "not-needed" and "en-GB" are sent in these headers too, and must not be cut out of prompts.
    if len(value) >= 16 or not value.replace("-", "").replace("_", "").isalpha():
        redactor.learn(value)


def stored_headers(headers: Headers) -> dict[str, str]:
    stored: dict[str, str] = {}
    for name, value in headers:
        if name in _TRANSPORT_HEADERS or name == "content-encoding":
            continue
        if name == "set-cookie":
            value = f"{value.partition('=')[0] if '=' in value else 'cookie'}={PLACEHOLDER}; Path=/"
        elif is_secret_header(name):
            value = PLACEHOLDER
        value = value.encode(errors="replace").decode()
        stored[name] = f"{stored[name]}\n{value}" if name in stored else value
    return stored
