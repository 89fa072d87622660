"""Joins a fork's gateway to its replayer, and makes up for what varies in a program that we see only from outside."""

import contextlib
import socket
from collections.abc import Callable

from runopsy_adapter.calls import CallContext, Halt, PendingCall
from runopsy_adapter.gateway import own_servers
from runopsy_adapter.gateway.client import HttpRequest, credentials_of
from runopsy_adapter.gateway.recording import UNREAD_NOTE
from runopsy_core.values.trees import Tree
from runopsy_replay.effects.gate import Decision
from runopsy_replay.forks.owner.refusals import TELEMETRY_HOSTS, is_answered_anyway
from runopsy_replay.isolation.inner_network import InnerNetwork
from runopsy_replay.isolation.provider_keys import ProviderKeys
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.gateway_prefix import OVERLOOKED, GatewayPrefix, is_vendors
from runopsy_replay.routing.routes import Connection, Diverge, Route, Stub
from runopsy_replay.routing.steadying import RecordedSurroundings


class GatewayKeeper:
    """It is the gateway's `Keeper`, and the replayer's `Drift`."""

    def __init__(self, replayer: Replayer, network: InnerNetwork, keys: ProviderKeys) -> None:
        self._replayer, self._network, self._keys, self._source = replayer, network, keys, replayer.source
        self._surroundings = RecordedSurroundings()
        replayer.drift, replayer.recorder.wire_tools.code = self, None
        replayer.recorder.workspace = None  # Checkpoints are taken at model requests, as in the recording.
        replayer.roll_files_forward()

    def context(self) -> CallContext:
        return CallContext(self._replayer, None, self._replayer.recorder.count)

    def steady(self, request: PendingCall, asked: Tree) -> None:
        call, prefix, files, spec = (
            request.call,
            self._replayer.playhead.prefix,
            self._replayer.files,
            self._replayer.spec,
        )
        assert isinstance(prefix, GatewayPrefix)
        step = prefix.resembling(call)
        if step:
            self._surroundings.learn(call.args, step.asked_tree)
        call.args = self._surroundings.put_back(call.args)
        if files and files.tracker.every_step and request.heard:
            is_recorded = step and step.index <= prefix.at and (spec.strict or not spec.todays_code)
            is_recorded = is_recorded and self._source.kind != "import"
            # While a tool is still at work, its files are not yet as the checkpoint has them.
            if step and is_recorded and (step.index == prefix.at or not self._is_a_tool_at_work(request)):
                files.catch_up(step.index, request.heard)
            else:
                files.tracker.checkpoint("after", request.heard)

    def _is_a_tool_at_work(self, request: PendingCall) -> bool:
        around, outer = set(), request.within
        while outer:
            around.add(outer)
            outer = outer.within
        waiting = self._replayer.recorder.wire_tools.waiting
        return any(asked.is_current and asked.step not in around for asked in waiting)

    def overlook(self, pending: PendingCall, route: Route) -> Route | None:
        call = pending.call
        if not isinstance(route, Diverge):
            return None
        is_housekeeping = call.effect == "read" and pending.within is None and self._source.coding_agent is not None
        if call.kind != "http" or not (is_housekeeping or is_vendors(self._source, str(call.args.get("url")))):
            return None
        self._replayer.gap(f"{call.name} is not in the recording, and was answered with 503")
        return Stub(Decision("stub", "the agent's own housekeeping"), {"status": 503, "json": {}})

    def own_server(self, host: str, port: int) -> socket.socket | None:
        recorded_ports = self._source.lineage[-1].notes.get(own_servers.NOTE, ())
        if f"{host}:{port}" in self._replayer.providers and port not in recorded_ports:
            return None  # Asking the sandbox would cost each model request a round trip.
        server = self._network.own_server(host, port)
        if server is None and host in own_servers.LOOPBACK and port in recorded_ports:
            raise ConnectionRefusedError  # The program has not started it yet.
        return server

    def obstacle(self, host: str, port: int, probe: Callable[[], str | None]) -> str | None:
        unread: dict[str, str] = self._source.lineage[-1].notes.get(UNREAD_NOTE, {})
        return unread.get(f"{host}:{port}")

    def went_around(self, host: str, port: int) -> None:
        """The sandbox refuses such a connection."""

    def pass_unseen(self, host: str, port: int, what: str) -> None:
        if TELEMETRY_HOSTS.fullmatch(host) or is_answered_anyway(self._replayer):
            raise ConnectionRefusedError
        self._replayer.admit_connection(Connection(f"{host}:{port}", f"a command that sends {what}"))

    def outgoing(self, request: HttpRequest, pending: PendingCall | None) -> HttpRequest:
        """Only a provider that the recording spoke to is sent the real key."""
        if (
            pending is None
            or pending.call.kind != "model"
            or _origin(request.url.partition("://")[2]) not in self._replayer.providers
        ):
            return request
        if not all(map(self._keys.is_placeholder, credentials_of(request))):
            self._replayer.gap(
                "the agent took its provider's key from a place that we do not know, so its commands could read it"
            )
        headers = [(name, self._keys.revealed(value)) for name, value in request.headers]
        return request._replace(url=self._keys.revealed(request.url), headers=headers)

    def incoming(self, chunk: bytes) -> bytes:
        return chunk

    def while_waiting(self, pending: PendingCall) -> None:
        return None

    def close(self) -> None:
        replayer = self._replayer
        with replayer.lock, contextlib.suppress(Halt):
            replayer.close()
            replayer.open_calls.clear()  # A request that we now cut off stays in doubt.
            if isinstance(prefix := replayer.playhead.prefix, GatewayPrefix) and (found := prefix.overlooked()):
                replayer.writer.note_payload(OVERLOOKED, found)
            if replayer.files:
                replayer.files.tracker.checkpoint("between", replayer.recorder.count + 1)


def _origin(address: str) -> str:
    return address.partition("/")[0]
