"""The replayer behind a fork's gateway. It runs in our own process, where the agent cannot reach it."""

import contextlib
import socket
from typing import Any

from runopsy_adapter.calls import CallContext, Halt, PendingCall
from runopsy_adapter.gateway.client import HttpRequest
from runopsy_adapter.gateway.recording import credentials_of
from runopsy_core.run.model import Step
from runopsy_core.run.records import Marks
from runopsy_core.store.runs import Run
from runopsy_replay.effects.gate import Decision
from runopsy_replay.forks.owner.broker import Asking
from runopsy_replay.isolation.covers import uncover
from runopsy_replay.isolation.inner_network import InnerNetwork
from runopsy_replay.isolation.provider_keys import ProviderKeys
from runopsy_replay.isolation.relay import host_and_port
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.gateway_prefix import GatewayPrefix, is_vendors
from runopsy_replay.routing.handles import Handles
from runopsy_replay.routing.routes import Route, Stub
from runopsy_replay.routing.steadying import RecordedSurroundings


class GatewayReplayer(Replayer):
    def __init__(self, *replay: Any, network: InnerNetwork, keys: ProviderKeys, ask: Asking | None) -> None:
        self._network, self._keys, self._ask = network, keys, ask
        self._surroundings, self._handles = RecordedSurroundings(), Handles()
        self._channels_are_open = False
        super().__init__(*replay)
        self.wire_tools.sees_code = False
        self.workspace = None  # Checkpoints are taken at model requests, as in the recording.
        models = (step for run in self.source.lineage for step in run.steps if step.kind == "model")
        self._providers = {_origin(step.facts.get("endpoint", "").removeprefix("POST ")) for step in models}

    def ask(self, question: str) -> bool:
        return bool(self._ask and self._ask(question))

    def context(self) -> CallContext:
        return CallContext(self, None, self._count)

    def is_over(self) -> bool:
        return self.stop is not None and not self.is_acting()

    def restore(self, request: PendingCall) -> bool:
        call, prefix = request.call, self.playhead.prefix
        assert isinstance(prefix, GatewayPrefix)
        asked = call.args
        if super().restore(request) and self.source.coding_agent:
            self._handles.learn(asked, call.args)
            call.args = self._handles.for_model(call.args)
        step = prefix.resembling(call)
        if step:
            self._surroundings.learn(call.args, step.asked_tree)
        call.args = self._surroundings.put_back(call.args)
        if self._files and self._files.tracker.every_step and request.heard:
            is_recorded = step and step.index <= prefix.at and (self.spec.strict or not self.spec.todays_code)
            # While a tool is still at work, its files are not yet as the checkpoint has them.
            if step and is_recorded and (step.index == prefix.at or not self._is_a_tool_at_work(request)):
                self._files.catch_up(step.index, request.heard)
            else:
                self._files.tracker.checkpoint("after", request.heard)
        return call.args is not asked

    def _is_a_tool_at_work(self, request: PendingCall) -> bool:
        around, outer = set(), request.within
        while outer:
            around.add(outer)
            outer = outer.within
        return any(asked.is_current and asked.step not in around for asked in self.wire_tools.waiting)

    def reuse(self, pending: PendingCall, after: int, run: Run, step: Step, marks: Marks) -> None:
        pending.call.args = step.asked_tree  # Without this run's session ids, so that a diff shows what matters.
        super().reuse(pending, after, run, step, marks)

    def overlook(self, pending: PendingCall) -> Route | None:
        call = pending.call
        is_own = is_vendors(self.source, str(call.args.get("url")))
        if call.kind != "http" or not (is_own or (call.effect == "read" and self._is_housekeeping(pending))):
            return None
        self.gap(f"{call.name} is not in the recording, and was answered with 503")
        return Stub(Decision("stub", "the agent's own housekeeping"), {"status": 503, "json": {}})

    def _is_housekeeping(self, pending: PendingCall) -> bool:
        return pending.within is None and self.source.coding_agent is not None

    def open_step(self, pending: PendingCall, after: int, extra: Marks | None = None, live: bool = True) -> None:
        super().open_step(pending, after, extra, live)
        if not self._channels_are_open and self.spec.at is not None and self.has_fork_step_come(extra):
            self._channels_are_open = True
            if self.spec.rules.allow_paths:
                uncover(self._network.process, self.spec.rules.allow_paths)

    def own_server(self, host: str, port: int) -> socket.socket | None:
        return self._network.own_server(host, port)

    def pass_unseen(self, host: str, port: int, what: str) -> None:
        target = f"{host}:{port}"
        if self.stop or not (self._channels_are_open and target in self.spec.rules.allow_hosts):
            self.hold(
                None,
                f"it tried to send {what} to {target}, which only --allow-host opens, from the fork step on",
                "escape",
                "a command",
            )

    def connect_allowed(self, target: str) -> socket.socket:
        host, port = host_and_port(target)
        with contextlib.suppress(Halt):
            self.pass_unseen(host, port, "traffic")
            return socket.create_connection((host, port))
        raise ConnectionRefusedError

    def outgoing(self, request: HttpRequest, pending: PendingCall | None) -> HttpRequest:
        """Only a provider that the recording spoke to is sent the real key."""
        if (
            pending is None
            or pending.call.kind != "model"
            or _origin(request.url.partition("://")[2]) not in self._providers
        ):
            return request
        if not all(map(self._keys.is_placeholder, credentials_of(request))):
            self.gap(
                "the agent took its provider's key from a place that we do not know, so its commands could read it"
            )
        headers = [(name, self._keys.revealed(value)) for name, value in request.headers]
        return request._replace(url=self._keys.revealed(request.url), headers=headers)

    def incoming(self, chunk: bytes) -> bytes:
        return self._handles.for_program(chunk)

    def while_waiting(self, pending: PendingCall) -> None:
        return None

    def close(self) -> None:
        with self.lock:
            super().close()
            self._open.clear()  # A request that we now cut off stays in doubt.
            if self._files:
                self._files.tracker.checkpoint("between", self._count + 1)
        if refused := self._network.refused():
            self.gap(f"{refused} attempt(s) to reach the network without the gateway were refused")


def _origin(address: str) -> str:
    return address.partition("/")[0]
