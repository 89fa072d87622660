"""The way to an MCP server: a child process, or HTTP. Its traffic belongs to the calls that it carries.

In a replay nothing is opened until the gate lets a call through.
"""

import contextlib
import os
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, CallContext, PendingCall
from runopsy_adapter.frameworks.mcp_servers import Server, StartServer, command_line
from runopsy_adapter.frameworks.patching import everywhere
from runopsy_adapter.seams.exchange import CARRIER
from runopsy_core.run.records import stop

_RELAY = 'exec 3<&0; cat <&3 >"$0" & exec cat <"$1"'


_servers: dict[int, Server] = {}
"""By the id of the stream that writes to it."""


def patch() -> None:
    from mcp.client import sse, stdio, streamable_http

    everywhere(stdio, "stdio_client", _stdio)
    everywhere(streamable_http, "streamable_http_client", _http)
    everywhere(sse, "sse_client", _http)


def server_of(session: Any) -> Server | None:
    """None for a server in this process, or behind a transport that we do not know: what it does is gated as it is."""
    return _servers.get(id(getattr(session._dispatcher, "_write_stream", None)))


def carrying(context: CallContext, server: Server) -> contextlib.AbstractContextManager[None]:
    """Traffic in this block, and in the tasks that it starts, is part of a call that has been let through."""
    assert context.handler is not None
    args = {"url": server.address} if server.transport == "http" else None
    carrier = PendingCall(context.handler, Call("http", CARRIER, args), context.inside)
    carrier.grant = context.inside.grant if context.inside else None
    return calls.at(CallContext(context.handler, carrier))


def _http(connect: Callable[..., Any], url: Any, *args: Any, **kwargs: Any) -> Any:
    server = Server("http", str(url))

    def opened(context: CallContext | None) -> Any:
        transport = connect(url, *args, **kwargs)
        return _ends_within(lambda: carrying(context, server), transport) if context else transport

    return _transport(server, opened)


def _stdio(connect: Callable[..., Any], server: Any, *args: Any, **kwargs: Any) -> Any:
    def opened(context: CallContext | None) -> Any:
        handler = context and context.handler
        parameters = _started_by_owner(handler, server) if handler and handler.replaying else server
        return _ends_within(calls.unrecorded, connect(parameters, *args, **kwargs))

    return _transport(Server("stdio", command_line(server.command, server.args)), opened)


def _started_by_owner(handler: Any, server: Any) -> Any:
    """The isolation would cut the server off from what it serves, so we only relay to it."""
    from mcp.client.stdio import get_default_environment

    env = {**get_default_environment(), **(server.env or {})}
    request = StartServer(argv=[server.command, *server.args], env=env, cwd=os.path.abspath(server.cwd or "."))
    started = handler.ask_owner("mcp", request)
    if "refused" in started:
        handler.halt(stop("held", "escape", "an MCP server", started["refused"]))
    relay = {
        "command": "/bin/sh",
        "args": ["-c", _RELAY, started["stdin"], started["stdout"]],
        "env": None,
        "cwd": None,
    }
    return server.model_copy(update=relay)


OpenTransport = Callable[[CallContext | None], Any]


@contextlib.asynccontextmanager
async def _transport(server: Server, connect: OpenTransport) -> AsyncIterator[Any]:
    context = calls.current(adopt=True)
    replaying = context and context.handler and context.handler.replaying
    async with _on_demand(connect) if replaying else connect(context) as streams:
        _servers[id(streams[1])] = server
        try:
            yield streams
        finally:
            del _servers[id(streams[1])]


@contextlib.asynccontextmanager
async def _ends_within(
    scope: Callable[[], contextlib.AbstractContextManager[None]], transport: Any
) -> AsyncIterator[Any]:
    """Opening and closing are the transport's; what happens in between is the program's."""
    with scope():
        streams = await transport.__aenter__()
    try:
        yield streams
    except BaseException:
        with scope():
            if not await transport.__aexit__(*sys.exc_info()):
                raise
    else:
        with scope():
            await transport.__aexit__(None, None, None)


class _Outgoing:
    """A write stream that opens its transport at the first message."""

    def __init__(self, connect: OpenTransport, tasks: Any, incoming: Any) -> None:
        self._connect, self._tasks, self._incoming = connect, tasks, incoming
        self._opening = anyio.Lock()
        self._stream: Any = None

    async def send(self, message: Any) -> None:
        async with self._opening:
            if self._stream is None:
                self._stream = await self._tasks.start(self._pump)
        await self._stream.send(message)

    async def _pump(self, *, task_status: Any) -> None:
        async with self._connect(calls.current()) as (read, write):
            task_status.started(write)
            with self._incoming, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in read:
                    await self._incoming.send(message)

    async def aclose(self) -> None:
        """The transport closes with the block that it was made in."""

    async def __aenter__(self) -> "_Outgoing":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()


@contextlib.asynccontextmanager
async def _on_demand(connect: OpenTransport) -> AsyncIterator[Any]:
    incoming, read = anyio.create_memory_object_stream[Any]()
    with incoming, read:
        async with anyio.create_task_group() as tasks:
            try:
                yield read, _Outgoing(connect, tasks, incoming)
            finally:
                tasks.cancel_scope.cancel()
