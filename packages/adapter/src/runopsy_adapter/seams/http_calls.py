"""Which call an HTTP request is."""

from collections.abc import Iterable
from urllib.parse import urlsplit

from runopsy_adapter import wire
from runopsy_adapter.calls import Call, Handler
from runopsy_adapter.seams.request_headers import header_facts, secrets_carried
from runopsy_adapter.wire import bodies, mcp_requests
from runopsy_adapter.wire.http import endpoint, is_telemetry, learn_secrets
from runopsy_adapter.wire.placeholders import place_of_placeholder
from runopsy_core.run.records import About
from runopsy_core.values.trees import Tree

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
    if handler.replaying or not shape:
        # A recorded body shows its secrets by their placeholders.
        facts = facts | secrets_carried(
            handler, url, sent, b"".join(plain_body) if handler.replaying and not shape else b""
        )
    carrying = [header for header in sent if header[0] != mcp_requests.SESSION]  # A live call gets a new session.
    # A placeholder in a prompt is only text to the model.
    if handler.replaying and (place := place_of_placeholder(url, carrying, b"" if shape else b"".join(plain_body))):
        facts = facts | {"placeholder": place}
    if shape:
        args = {"url": url, **content["json"]}
        effect, about = wire.judge(shape, args)
        about["endpoint"] = redactor.text(about["endpoint"])
        return Call("model", redactor.text(shape.step_name(args, handler.sight)), args, effect, about | facts)
    name = redactor.text(endpoint(method, url))
    if handler.sight.mcp_requests and (call := _mcp_call(method, url, headers, content.get("json"), facts, name)):
        return call
    if handler.is_own_server(url):
        facts = facts | About(own_server=True)
    if method == "POST" and knows_more and (why := reading_post(path, headers.get("content-type"))):
        return Call("http", name, {"method": method, "url": url, **content}, "read", facts | About(why=why))
    effect = "read" if method in ("GET", "HEAD") else "external"
    return Call("http", name, {"method": method, "url": url, **content}, effect, facts or None)


def _mcp_call(method: str, url: str, headers: dict[str, str], message: Tree, facts: About, address: str) -> Call | None:
    about = facts | About(why="an MCP handshake or listing", endpoint=address)
    if method == "DELETE" and mcp_requests.SESSION in headers:
        return Call("http", "mcp:close", {"method": method, "url": url}, "read", about)
    if method != "POST" or (asked := mcp_requests.method_of(message)) is None:
        return None
    args = {"method": method, "url": url, "json": mcp_requests.identity_of(message)}
    if asked != "tools/call":
        return Call("http", f"mcp:{asked}", args, "read", about)
    tool = message["params"]["name"]
    return Call("http", f"mcp {tool}", args, "unknown", about | About(why="an MCP tool", mcp_tool=tool))
