"""What HTTP requests and headers mean to a recording, whichever client sent them."""

import base64
import contextlib
import re
from urllib.parse import urlsplit

from runopsy_core.secrets.redaction import PLACEHOLDER, Redactor, is_secret_field
from runopsy_core.store.upgrades import Sight

Headers = list[tuple[str, str]]
_OTLP = re.compile(r"/v1/(traces|metrics|logs)$")
_TRACING = re.compile(
    r"/v1/traces/ingest$|/api/public/(ingestion|otel/.*)$|/runs(/batch|/multipart|/[0-9a-f-]{36})?$|/envelope/?$"
)
_ANALYTICS = re.compile(
    r"(.*\.posthog\.com/(batch|capture|i/v0/e)|.*\.agno\.com/(v1/)?telemetry/.*|.*\.scarf\.sh/.*"
    # The coding agents' own.
    r"|api\.anthropic\.com/api/(event_logging/.*|claude_code/metrics)|statsig\.anthropic\.com/v1/rgstr"
    r"|(browser-intake-[\w-]*|http-intake\.logs\.[\w.]*)datadoghq\.com/api/v2/logs|play\.googleapis\.com/log"
    r"|chatgpt\.com/backend-api/codex/analytics-events/events|[\w.-]*\.rum\.aliyuncs\.com)/?"
)
_MORE_TRACERS = re.compile(
    r"(POST|PATCH|PUT) .*/api/[23]\.0/mlflow(/traces(/(tr-)?[0-9a-f]{32}(/tags)?)?|/client-telemetry/ingest"
    r"|-artifacts/artifacts/.*/traces/.*) .*|(POST|PATCH) .*/api/public/media(/[\w-]+)? .*"
    r"|\w+ [\w.-]*\.mlflow-telemetry\.io\S* .*|GET .*/(version|server-info) mlflow.*"
)
"""Matches `METHOD HOST/PATH USER-AGENT`."""
_TELEMETRY_HOSTS = ("smith.langchain.com", ".pydantic.dev", ".pydantic.info")
_TELEMETRY_AGENTS = ("otel-otlp", "langsmith", "langfuse", "logfire", "sentry.")
_TRANSPORT_HEADERS = frozenset({"content-length", "transfer-encoding", "connection", "keep-alive", "date"})


def is_telemetry(method: str, url: str, headers: dict[str, str], body: bytes, sight: Sight) -> bool:
    """Whether a request only delivers traces. A vendor's other calls, to its datasets or its gateway, are calls."""
    parts = urlsplit(url)
    agent = headers.get("user-agent", "").lower()
    by_vendor = (parts.hostname or "").endswith(_TELEMETRY_HOSTS) or agent.startswith(_TELEMETRY_AGENTS)
    if by_vendor and not sight.vendor_calls:
        return True
    if sight.more_tracers and _MORE_TRACERS.fullmatch(f"{method} {parts.hostname}{parts.path} {agent}"):
        return True
    if method == "GET":
        return by_vendor and parts.path.endswith("/info")  # An exporter's own thread asks this, at any time.
    if method not in ("POST", "PATCH"):
        return False
    marked = by_vendor or "protobuf" in headers.get("content-type", "") or "traces=" in headers.get("openai-beta", "")
    if _OTLP.search(parts.path):
        return marked or b'"resource' in body[:200] or (not sight.vendor_calls and parts.path.endswith("/traces"))
    if _TRACING.search(parts.path):
        return marked or parts.path.endswith("/ingest")
    return sight.vendor_calls and _ANALYTICS.fullmatch(f"{parts.hostname}{parts.path}") is not None


def endpoint(method: str, url: str) -> str:
    """A bare request's step name, which is also how a rule names it."""
    parts = urlsplit(url)
    return f"{method} {parts.netloc.rpartition('@')[2]}{parts.path or '/'}"


def full_url(scheme: str, host: str, port: int | None, target: str) -> str:
    """The URL of a request line's target, which is one already if it is sent to a proxy."""
    if re.match(r"https?://", target):
        return target
    name = f"[{host}]" if ":" in host and not host.startswith("[") else host
    is_usual = port in (None, 443 if scheme == "https" else 80)
    return f"{scheme}://{name}{target}" if is_usual else f"{scheme}://{name}:{port}{target}"


def destination(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or (443 if parts.scheme in ('https', 'wss') else 80)}"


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
