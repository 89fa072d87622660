"""The gateway of a Python fork's children and stdio MCP servers: their reads work, and their effects meet the gate.

The recording holds none of their requests, so before the fork step only a read may be sent.
"""

import socket
from collections.abc import Callable, Mapping
from typing import cast

import wrapt

from runopsy_adapter.calls import Call, CallContext, Grant, Halt, PendingCall, grant_of
from runopsy_adapter.gateway.authority import BUNDLE_NAME
from runopsy_adapter.gateway.client import HttpRequest
from runopsy_adapter.gateway.server import Gateway
from runopsy_adapter.gateway.variables import leading_to
from runopsy_replay.forks.owner.connections import connect_allowed, who_is
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.forks.owner.refusals import TELEMETRY_HOSTS, call_at_work, is_answered_anyway
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.routes import Connection


class ChildGateway:
    """It is the gateway's `Keeper`."""

    def __init__(self, launch: Launch, replayer: Replayer, listener: socket.socket, *, is_inside: bool) -> None:
        """`is_inside` is whether its clients are in the sandbox."""
        self._replayer, self._network = replayer, launch.network if is_inside else None
        self._gateway, self._port = Gateway(), listener.getsockname()[1]
        name = f"{BUNDLE_NAME}.{self._port}"
        self._bundle = f"{'/tmp' if is_inside else launch.access.temporary}/{name}"
        self._gateway.authority.write_bundle(launch.access.temporary / name, self._bundle)
        self._gateway.serve(listener, self)

    def leading_here(self, environment: Mapping[str, str]) -> dict[str, str]:
        return leading_to(environment, self._port, self._gateway.token, self._bundle, is_known=True)

    def close(self) -> None:
        self._gateway.close()

    def context(self) -> CallContext:
        replayer, inside = self._replayer, call_at_work(self._replayer)
        if inside and grant_of(inside).level != "allowed":
            # Its command may be confined, which keeps it from writing, and not from reading.
            reader = PendingCall(replayer, inside.call, inside.parent)
            reader.index, reader.grant, inside = inside.index, Grant("read"), reader
        return CallContext(cast(Replayer, _ForChildren(replayer)), inside, replayer.recorder.count)

    def own_server(self, host: str, port: int) -> socket.socket | None:
        if (target := f"{host}:{port}") in self._replayer.spec.rules.allow_hosts:
            return connect_allowed(self._replayer, target)  # The user has opened it, past the gate.
        return self._network.own_server(host, port) if self._network else None

    def pass_unseen(self, host: str, port: int, what: str) -> None:
        replayer, inside = self._replayer, call_at_work(self._replayer)
        if TELEMETRY_HOSTS.fullmatch(host) or (inside is None and is_answered_anyway(replayer)):
            raise ConnectionRefusedError
        who = f"a child process that sends {what}"
        replayer.admit_connection(Connection(f"{host}:{port}", who, grant_of(inside)), inside)

    def obstacle(self, host: str, port: int, probe: Callable[[], str | None]) -> str | None:
        """A call that may act may also reach its server in its own way."""
        return probe() if grant_of(call_at_work(self._replayer)).level == "allowed" else None

    def went_around(self, host: str, port: int) -> None:
        """The wall judges such a connection."""

    def outgoing(self, request: HttpRequest, pending: PendingCall | None) -> HttpRequest:
        return request

    def incoming(self, chunk: bytes) -> bytes:
        return chunk

    def while_waiting(self, pending: PendingCall) -> None:
        return None


class _ForChildren(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """The replayer, for calls that have no place in the recording."""

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        replayer: Replayer = self.__wrapped__
        if context.inside is None and is_answered_anyway(replayer):
            raise Halt("the model gets this tool's recorded result")
        if call.effect != "read" and not replayer.is_past_fork_step:
            who = who_is(context.inside, replayer)
            reason = (
                f"a child process of {who} tried to send {call.name} before the fork step, which would repeat the past"
            )
            replayer.hold(context.inside, reason, "escape", who)
        call.about = {**(call.about or {}), "of_a_child": True}
        return replayer.begin(call, context)
