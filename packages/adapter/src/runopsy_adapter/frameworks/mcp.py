"""The MCP client. Every request is a step: a tool under its own name, the rest as in `mcp:tools/list`."""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent, CallContext
from runopsy_adapter.frameworks import mcp_transports
from runopsy_adapter.frameworks.declared import Effects, checked, declaring, describe_tool
from runopsy_adapter.frameworks.mcp_results import Envelope, unwrap, wrap
from runopsy_adapter.frameworks.patching import around
from runopsy_adapter.tools import Changes, ToolSpec, acall_tool
from runopsy_adapter.wire.mcp_requests import READS, SETTING_UP
from runopsy_core.run.records import About

__all__ = ["middleware"]

_HINTS = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_MAX_PAGES = 100
Send = Callable[[], Awaitable[Any]]


class ToolError(Exception):
    """A result that the server marked as an error. It makes the step one, and never reaches the program."""

    def __init__(self, result: Envelope) -> None:
        super().__init__("\n".join(str(block.get("text", "")) for block in result.get("content", ())))
        self.result = result


class _Line:
    """One session's calls."""

    def __init__(self, session: Any) -> None:
        self.session = session
        self.server = mcp_transports.server_of(session)
        self.tools: dict[str, dict[str, Any]] | None = None
        self.asking: CallContext | None = None
        """The latest live call: what the server asks of the client is part of it."""
        self._unsent: list[Send] = []
        self._live = False
        self._listing, self._catching_up = anyio.Lock(), anyio.Lock()

    def _about(self) -> About:
        about: About = {"server": info.name} if (info := self.session.server_info) else {}
        return {**about, "remote": self.server.transport} if self.server else about

    def _carrying(self, context: CallContext) -> contextlib.AbstractContextManager[None]:
        return mcp_transports.carrying(context, self.server) if self.server else contextlib.nullcontext()

    async def _send(self, send: Send) -> Any:
        context = self.asking = calls.current()
        if context is None or context.handler is None:
            return await send()
        grant = context.inside and context.inside.grant
        if self.server and grant and grant.level not in ("read", "allowed"):
            # Nothing confines what a server does, so this is traffic past the gate.
            context.handler.observe(AuditEvent("connect", f"the MCP server `{self.server.address}`"), context)
        with self._carrying(context):
            async with self._catching_up:
                while self._unsent:
                    await self._unsent.pop(0)()
                self._live = True
            return await send()

    async def notify(self, context: CallContext, send: Send) -> None:
        if context.handler and context.handler.replaying and not self._live:
            return self._unsent.append(send)
        with self._carrying(self.asking or context):
            await send()
        return None

    async def request(
        self, write: Callable[..., Any], method: str, params: Mapping[str, Any] | None, options: Any
    ) -> Any:
        def sending(changes: Changes) -> Send:
            return functools.partial(write, method, {**(params or {}), **changes} if changes else params, options)

        if method == "tools/call" and params:
            return await self._call_tool(params, sending)
        sent = []

        def perform(changes: Changes) -> Any:
            sent.append(True)
            return self._send(sending({name: value for name, value in changes.items() if name != "server"}))

        # What the client says of itself changes with its version, and makes no other call.
        args = {} if method == "initialize" else {key: v for key, v in (params or {}).items() if key != "_meta"}
        spec = ToolSpec(f"mcp:{method}", "read" if method in READS else "unknown", self._about())
        result = await acall_tool(spec, lambda: {"server": self.server and self.server.address, **args}, perform)
        if method in SETTING_UP and not sent:
            self._unsent.append(sending({}))
        if method == "tools/list":
            self.tools = (self.tools or {}) | {tool["name"]: tool for tool in result.get("tools", ())}
        return result

    async def _described(self, name: str) -> dict[str, Any]:
        """The gate needs a tool's annotations before the call; the client would only list them after it."""
        from mcp.shared.exceptions import MCPError
        from mcp.types import PaginatedRequestParams

        async with self._listing:
            if self.tools is None:
                self.tools, page = {}, None
                with contextlib.suppress(MCPError):
                    for _ in range(_MAX_PAGES):
                        cursor = (await self.session.list_tools(params=page)).next_cursor
                        if cursor is None:
                            break
                        page = PaginatedRequestParams(cursor=cursor)
        return self.tools.get(name, {})

    async def _call_tool(self, params: Mapping[str, Any], sending: Callable[[Changes], Send]) -> Any:
        tool, arguments = await self._described(params["name"]), params.get("arguments") or {}
        said, schema = tool.get("annotations") or {}, tool.get("outputSchema")
        hints = {hint: said[hint] for hint in _HINTS if isinstance(said.get(hint), bool)}
        spec = describe_tool(params["name"])._replace(about={**self._about(), "annotations": hints})
        live = []

        async def perform(changes: Changes) -> Any:
            live.append(await self._send(sending({"arguments": {**arguments, **changes}} if changes else {})))
            if live[0].get("isError"):
                raise ToolError(live[0])
            return unwrap(live[0], schema)

        try:
            value = await acall_tool(spec, lambda: arguments, perform)
        except ToolError as error:
            return error.result
        return live[0] if live else wrap(value, schema)


def _line(session: Any) -> _Line:
    if not hasattr(session, "_runopsy_line"):
        session._runopsy_line = _Line(session)
    return session._runopsy_line  # type: ignore[no-any-return]


def patch(_module: object = None) -> None:
    from mcp.client.session import ClientSession

    if not hasattr(ClientSession, "_run_middleware"):
        raise ImportError("the adapter needs mcp 2.4 or later")
    mcp_transports.patch()
    around(ClientSession, "_notify_raw", _notify)
    around(ClientSession, "_on_request", _asked_by_server)
    around(ClientSession, "_run_middleware", _request)


async def _request(run: Callable[..., Any], session: Any, method: str, params: Any, options: Any, write: Any) -> Any:
    if calls.current(adopt=True) is not None:
        write = functools.partial(_line(session).request, write)
    return await run(session, method, params, options, write)


async def _notify(notify: Callable[..., Any], session: Any, data: dict[str, Any]) -> None:
    send = functools.partial(notify, session, data)
    context = calls.current(adopt=True)
    await (_line(session).notify(context, send) if context else send())


async def _asked_by_server(answer: Callable[..., Any], session: Any, /, *args: Any, **kwargs: Any) -> Any:
    with calls.at(_line(session).asking):
        return await answer(session, *args, **kwargs)


def middleware(effects: Effects | None = None) -> Callable[..., Any]:
    """For `Client(middleware=[...])`."""
    patch()
    declared = checked(effects)

    async def runopsy(message: Any, call_next: Callable[..., Any]) -> Any:
        with declaring(message.params.get("name", ""), declared):
            return await call_next(message)

    return runopsy
