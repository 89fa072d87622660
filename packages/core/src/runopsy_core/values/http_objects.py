"""The request and the response that an HTTP client's exception carries, taken apart and put together.

A request keeps only its method and URL, because its headers and body hold credentials.
"""

import importlib
from typing import Any, TypedDict

_CLIENTS = ("requests", "httpx", "httpx2")
_MAX_BODY_BYTES = 1 << 20


class RequestParts(TypedDict):
    client: str
    method: str
    url: str


class ResponseParts(TypedDict):
    client: str
    status: int
    reason: str
    headers: dict[str, str]
    content: bytes
    encoding: str | None
    url: str
    request: RequestParts | None


def _client_of(value: object, *names: str) -> str | None:
    package = type(value).__module__.partition(".")[0]
    return package if package in _CLIENTS and type(value).__name__ in names else None


def request_parts(value: Any) -> RequestParts | None:
    client = _client_of(value, "Request", "PreparedRequest")
    return RequestParts(client=client, method=value.method, url=str(value.url)) if client else None


def response_parts(value: Any) -> ResponseParts | None:
    """None too for a response whose body has not been read: reading it would take it from the program."""
    client = _client_of(value, "Response")
    if client is None:
        return None
    held = vars(value)
    content, request = held.get("_content"), request_parts(held.get("request", held.get("_request")))
    if not isinstance(content, bytes) or len(content) > _MAX_BODY_BYTES:
        return None
    return ResponseParts(
        client=client,
        status=value.status_code,
        reason=value.reason if client == "requests" else value.reason_phrase,
        headers={name.lower(): text for name, text in value.headers.items()},
        content=content,
        encoding=held.get("encoding", held.get("_encoding")),
        url=held.get("url") or (request["url"] if request else ""),
        request=request,
    )


def _module(client: str) -> Any:
    if client not in _CLIENTS:
        raise ValueError(f"{client} is no HTTP client")
    return importlib.import_module(client)


def build_request(parts: RequestParts) -> Any:
    module = _module(parts["client"])
    if parts["client"] != "requests":
        return module.Request(parts["method"], parts["url"])
    request = module.PreparedRequest()
    request.method, request.url = parts["method"], parts["url"]
    request.prepare_headers({})
    return request


def build_response(parts: ResponseParts) -> Any:
    module = _module(parts["client"])
    if parts["client"] == "requests":
        response = module.Response()
        response.status_code, response.reason, response.url = parts["status"], parts["reason"], parts["url"]
        response._content, response._content_consumed = parts["content"], True
    else:
        extensions = {"reason_phrase": parts["reason"].encode()}
        response = module.Response(parts["status"], content=parts["content"], extensions=extensions)
        response.headers.clear()
    # Only now, or the client would decompress a body that is plain already.
    response.headers.update(parts["headers"])
    if parts["encoding"]:
        response.encoding = parts["encoding"]
    if parts["request"]:
        response.request = build_request(parts["request"])
    return response
