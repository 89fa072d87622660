"""`http.client`, and so httplib2, xmlrpc and the like, where a connection sends its bytes.

A request is held back until its last byte, since the gate must know all of it. A served response is parsed by
`http.client` itself, from a socket that leads nowhere.
"""

import functools
import http.client
import socket
import ssl
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext
from runopsy_adapter.seams import urllib_seam
from runopsy_adapter.seams.chunk_file import file_of
from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.seams.exchange import Exchange, Served
from runopsy_adapter.seams.in_flight import handing_down, is_handing_down, was_seen
from runopsy_adapter.seams.raw_request import RawRequest, head_bytes
from runopsy_adapter.seams.uploads import pieces_of
from runopsy_adapter.wire.http import full_url

_ATTEMPT = "_runopsy_attempt"
_ON_CONNECTING = (ConnectionRefusedError, socket.gaierror, ssl.SSLCertVerificationError)


@dataclass
class _Attempt:
    """One request on a connection, from its first line to its response."""

    context: CallContext
    request: RawRequest | None = None
    exchange: Exchange | None = None
    error: Exception | None = None
    """What the recorded request raised while it waited for its response."""


class _Unconnected(socket.socket):
    """Takes timeouts and options as a connection's socket does."""

    reply: Iterable[bytes] = ()

    def makefile(self, *args: Any, **kwargs: Any) -> Any:
        return file_of(iter(self.reply))


def _reply_bytes(reply: Served) -> Iterator[bytes]:
    is_framed = all(name != "content-length" for name, _ in reply.headers)
    headers = [*reply.headers, ("transfer-encoding", "chunked")] if is_framed else reply.headers
    yield head_bytes(f"HTTP/1.1 {reply.status} {http.client.responses.get(reply.status, '')}", headers)
    for chunk in reply.chunks:
        yield b"%x\r\n%s\r\n" % (len(chunk), chunk) if is_framed else chunk
    if reply.error:
        raise reply.error
    if is_framed:
        yield b"0\r\n\r\n"


def _url(connection: Any, target: str) -> str:
    # A library's own TLS connection need not extend the standard one.
    scheme = "https" if connection.default_port == http.client.HTTPS_PORT else "http"
    if connection._tunnel_host:
        return full_url(scheme, connection._tunnel_host, connection._tunnel_port, target)
    return full_url(scheme, connection.host, connection.port, target)


def _serve(connection: Any, attempt: _Attempt, exchange: Exchange) -> None:
    if connection.sock is not None:
        connection.sock.close()
    connection.sock = _Unconnected()
    try:
        connection.sock.reply = _reply_bytes(exchange.replay())
    except _ON_CONNECTING:
        raise
    except Exception as error:
        attempt.error = error


def _dispatch(connection: Any, attempt: _Attempt, request: RawRequest, send: Any) -> None:
    url = _url(connection, request.target)
    exchange = Exchange(attempt.context, request.method, url, request.headers, request.body.described())
    attempt.exchange = exchange
    if exchange.answer is not None:
        return _serve(connection, attempt, exchange)
    target = exchange.target_on_same_server(request.target)
    blocks: Iterable[bytes] = request.as_sent()
    if request.body.is_replaced(exchange):
        blocks = [head_bytes(f"{request.method} {target} HTTP/1.1", exchange.changed_headers()), exchange.body]
    if isinstance(connection.sock, _Unconnected):
        connection.sock.close()
        connection.sock = None
    with exchange, handing_down(request.method, target):
        for block in blocks:
            send(connection, block)
    return None


def _watch_connect(connection_class: Any) -> None:
    """Some clients connect before they say what for. A replay puts that off until a request may be sent."""
    if (connect := vars(connection_class).get("connect")) is None:
        return

    @functools.wraps(connect)
    def connect_in_run(connection: Any, *args: Any, **kwargs: Any) -> Any:
        context = covered()
        if context is None or context.handler is None or is_handing_down():
            return connect(connection, *args, **kwargs)
        if context.handler.replaying:
            connection.sock = _Unconnected()
            return None
        try:
            with calls.unrecorded():
                return connect(connection, *args, **kwargs)
        except OSError:
            context.handler.gap(f"a connection to {connection.host}:{connection.port} failed before any request")
            raise

    connection_class.connect = connect_in_run


def _family(connection_class: type) -> set[type]:
    return {connection_class}.union(*map(_family, connection_class.__subclasses__()))


def patch(module: Any) -> None:
    base = module.HTTPConnection
    putrequest, send, getresponse = base.putrequest, base.send, base.getresponse

    @functools.wraps(putrequest)
    def putrequest_in_run(connection: Any, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        putrequest(connection, method, url, *args, **kwargs)
        vars(connection).pop(_ATTEMPT, None)
        if (context := covered()) and method != "CONNECT" and not was_seen(method, url):
            vars(connection)[_ATTEMPT] = _Attempt(context)

    @functools.wraps(send)
    def send_in_run(connection: Any, data: Any) -> None:
        attempt = vars(connection).get(_ATTEMPT)
        if attempt is None or attempt.exchange is not None:
            if isinstance(connection.sock, _Unconnected):
                connection.sock.close()
                connection.sock = None
            send(connection, data)
            return
        for piece in pieces_of(data):
            if attempt.request is None:
                attempt.request = RawRequest(attempt.context, piece)
            else:
                attempt.request.add(piece)
        if attempt.request and attempt.request.is_complete:
            _dispatch(connection, attempt, attempt.request, send)

    @functools.wraps(getresponse)
    def getresponse_in_run(connection: Any) -> Any:
        attempt = vars(connection).pop(_ATTEMPT, None)
        if attempt is None or attempt.request is None:
            return getresponse(connection)
        if attempt.exchange is None:
            _dispatch(connection, attempt, attempt.request, send)
        if attempt.error:
            raise attempt.error
        if attempt.exchange.answer is not None:
            return getresponse(connection)
        with attempt.exchange:
            response = getresponse(connection)
        urllib_seam.tee(response, attempt.exchange)
        return response

    def watch_subclass(subclass: Any, /, **options: Any) -> None:
        super(base, subclass).__init_subclass__(**options)
        _watch_connect(subclass)

    base.putrequest, base.send, base.getresponse = putrequest_in_run, send_in_run, getresponse_in_run
    base.__init_subclass__ = classmethod(watch_subclass)
    for connection_class in _family(base):
        _watch_connect(connection_class)
