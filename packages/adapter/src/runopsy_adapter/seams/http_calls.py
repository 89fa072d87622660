"""Which call an HTTP request is."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from runopsy_adapter import wire
from runopsy_adapter.calls import Call, Handler
from runopsy_adapter.seams.request_headers import header_facts
from runopsy_adapter.wire import bodies
from runopsy_adapter.wire.http import endpoint, is_telemetry, learn_secrets
from runopsy_adapter.wire.placeholders import place_of_placeholder
from runopsy_core.run.records import About

_GIT_FETCH = "application/x-git-upload-pack-request"


def header_text(header: object) -> str:
    return header.decode("latin-1") if isinstance(header, bytes) else str(header)


def reading_post(path: str, content_type: str | None = _GIT_FETCH) -> str | None:
    """Why a POST to this path only reads, if it does."""
    if path.endswith("/git-upload-pack") and content_type == _GIT_FETCH:
        return "a git fetch"
    return "a package audit" if "/-/npm/v1/security/" in path else None


def describe_request(
    handler: Handler, method: str, url: str, given: Iterable[tuple[str, str]], body: bytes
) -> Call | None:
    """None for telemetry."""
    sent = [(header_text(name).lower(), header_text(value)) for name, value in given]
    method, headers, redactor = method.upper(), dict(sent), handler.redactor
    if is_telemetry(method, url, headers, body, handler.sight):
        return None
    learn_secrets(sent, redactor)
    plain_body = bodies.decompress([body], headers.get("content-encoding", "")) or [body]
    content = bodies.request_tree(b"".join(plain_body), headers.get("content-type", ""), handler.request_cache.parse)
    facts = header_facts(handler, sent)
    path, knows_more = urlsplit(url).path, handler.sight.more_providers
    shape = wire.recognise(path, content.get("json"), more_providers=knows_more) if method == "POST" else None
    # A placeholder in a prompt is only text to the model.
    if handler.replaying and (place := place_of_placeholder(url, sent, b"" if shape else b"".join(plain_body))):
        facts = facts | {"placeholder": place}
    if shape:
        args = {"url": url, **content["json"]}
        effect, about = wire.judge(shape, args)
        about["endpoint"] = redactor.text(about["endpoint"])
        return Call("model", redactor.text(shape.step_name(args, handler.sight)), args, effect, about | facts)
    name = redactor.text(endpoint(method, url))
    if method == "POST" and knows_more and (why := reading_post(path, headers.get("content-type"))):
        return Call("http", name, {"method": method, "url": url, **content}, "read", facts | About(why=why))
    effect = "read" if method in ("GET", "HEAD") else "external"
    return Call("http", name, {"method": method, "url": url, **content}, effect, facts or None)
