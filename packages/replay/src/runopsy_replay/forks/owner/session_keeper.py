"""The gateway's keeper for a coding agent that we know. Nothing that such an agent adds of its own ends a fork."""

import functools
import os
import re
from urllib.parse import urlsplit

from runopsy_adapter import wire
from runopsy_adapter.calls import PendingCall
from runopsy_adapter.gateway.coding_agents import BY_NAME, VENDOR_HOSTS
from runopsy_adapter.importers import sessions
from runopsy_adapter.wire.agent_requests import AgentRequest
from runopsy_adapter.wire.conversation import Json, as_text
from runopsy_adapter.wire.shape import RequestArgs
from runopsy_core.run.model import Step
from runopsy_core.secrets.redaction import from_environment
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.effects.gate import Decision
from runopsy_replay.forks.owner.gateway_keeper import GatewayKeeper
from runopsy_replay.isolation.inner_network import InnerNetwork
from runopsy_replay.isolation.provider_keys import ProviderKeys
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.gateway_prefix import GatewayPrefix, is_hook_input, is_housekeeping
from runopsy_replay.routing.handles import Handles
from runopsy_replay.routing.routes import Diverge, Hold, Route, Stub
from runopsy_replay.routing.sessions.framing import Framing, from_trace
from runopsy_replay.routing.sessions.instructions import Instruction, instructed, with_added
from runopsy_replay.routing.sessions.reruns import Reruns, with_arguments

_HAS_HOOKS = re.compile(r"hooks|notify|enabledPlugins|--settings|--plugin-dir")
_NO_ANSWER = {
    "status": 400,
    "json": {"type": "error", "error": {"type": "invalid_request_error", "message": "unasked"}},
}
"""An agent does not ask again after this, as it would after a 503."""


class SessionKeeper(GatewayKeeper):
    def __init__(
        self, replayer: Replayer, network: InnerNetwork, keys: ProviderKeys, instructions: list[Instruction]
    ) -> None:
        super().__init__(replayer, network, keys)
        prefix = replayer.playhead.prefix
        assert isinstance(prefix, GatewayPrefix)
        self._prefix, self.line, self._instructions = prefix, prefix.line, instructions
        self._framing = Framing(functools.partial(instructed, instructions))
        self._is_imported = self._source.kind == "import"
        self._handles, self._reruns = Handles(), Reruns(self._source, replayer.spec)
        self._quick_calls: dict[str, Json] = {}
        self._latest: AgentRequest | None = None

    def steady(self, request: PendingCall, asked: Tree) -> None:
        call, exchanges, shape = request.call, self._replayer.router.exchanges, wire.shape_of(request.call.about)
        if call.args is not asked:
            self._handles.learn(asked, call.args)
            call.args = self._handles.for_model(call.args)
        self._latest, step = None, None
        # What the provider keeps for a live reply was sent as the recording had it.
        if not tag_of(call.args) and shape.messages(call.args) and not exchanges.goes_on_live(shape, call.args):
            self._latest = live = AgentRequest(exchanges.whole(shape, call.args))
            if not live.is_aside:
                self._prefix.pair(call, step := self._frame(request, live))
        self._quick_calls |= self._reruns.for_reply(step) if step else {}
        super().steady(request, call.args)
        files, follows_prompt = self._replayer.files, not request.heard and step in self.line.main[1:]
        if step and follows_prompt and files and files.tracker.every_step and not self._is_imported:
            files.catch_up(step.index, self._replayer.recorder.count)  # The user may have changed files meanwhile.

    def _frame(self, request: PendingCall, live: AgentRequest) -> Step | None:
        """Make the request what the model is to be sent. Returns the step that answers it, or whose place it takes."""
        replayer, call = self._replayer, request.call
        is_whole_run = replayer.spec.at is None
        step = None if is_whole_run and replayer.playhead.forked else self.line.pair(live, self._prefix.taken)
        if step is None:
            call.args = self._framing.for_model(live)
            return None
        self._trust_provider(request)
        recorded = self.line.request(step).args
        recorded = self._as_imported(live, recorded) if self._is_imported else from_environment(recorded)
        call.args = sent = self._framing.pair(live, recorded, is_exact=not self._is_imported)
        if step.index >= self._prefix.at or (is_whole_run and self._instructions):
            call.args = self._framing.for_model(live)
        # Today's instructions are the code under test, so a request that they alter is not the recorded one.
        return None if (is_whole_run and call.args != sent) or step.index > self._prefix.at else step

    def _as_imported(self, live: AgentRequest, traced: RequestArgs) -> RequestArgs:
        """The session's instruction files may never have been committed, and the user's own may have changed since."""
        instructions = self._source.notes[sessions.NOTE].get("instructions")
        return from_trace(AgentRequest(with_added(instructions, live.args)) if instructions else live, traced)

    def _trust_provider(self, request: PendingCall) -> None:
        """A session that was handed over runs with its new user's provider, if their own settings name it."""
        origin = wire.provider_of(request.call.about)
        host = urlsplit(f"//{origin}").hostname or ""
        if VENDOR_HOSTS.fullmatch(host) or f"://{origin}" in self._users_settings:
            self._replayer.providers.add(origin)

    @functools.cached_property
    def _users_settings(self) -> str:
        return "\n".join([*os.environ.values(), BY_NAME[str(self._source.coding_agent)].settings()])

    def overlook(self, pending: PendingCall, route: Route) -> Route | None:
        call, live = pending.call, self._latest
        if call.kind == "http" and isinstance(route, Diverge | Hold) and self._is_a_hooks(pending):
            self._framing.differed[f"a hook's {call.name}, which was not sent"] = None
            return Stub(Decision("stub", "a hook's request"), {"status": 200, "json": {}})
        tool_args = pending.within.call.args if pending.within else None
        if call.kind == "http" and isinstance(route, Diverge | Hold) and is_housekeeping(call.args, tool_args):
            return Stub(Decision("stub", "the agent's own housekeeping"), self._housekeeping(pending))
        if call.kind != "model" or live is None or route.counterpart:
            return super().overlook(pending, route)
        if live.is_aside:
            return Stub(Decision("stub", "the agent's own request"), _NO_ANSWER) if isinstance(route, Diverge) else None
        last = live.last_turn
        is_over = isinstance(route, Diverge) and self.line.has_ended
        if last and not (last.tools or live.prompts) and (is_over or self._framing.only_repeats_notices(live)):
            return Stub(Decision("stub", "a notice that came later than it did"), last.text)
        return None

    def _housekeeping(self, pending: PendingCall) -> Tree:
        """An agent asks for its organisation's settings as often as its caches and its timing make it."""
        alike = (it for it in self._source.steps if it.name == pending.call.name and it.status == "ok")
        is_read = pending.call.args.get("method") == "GET"
        return next((it.result_tree for it in alike if is_read and wire.is_stored_response(it.result_tree)), _NO_ANSWER)

    def _is_a_hooks(self, pending: PendingCall) -> bool:
        """It carries a hook's input, or it comes while no tool is at work and goes where a hook's is known to go."""
        call = pending.call
        if is_hook_input(call.args):
            return True
        if pending.within or call.effect == "read" or (call.about and "mcp_tool" in call.about):
            return False
        settings = BY_NAME[str(self._source.coding_agent)].settings(self._source.header.workspace)
        # While the model thinks no hook runs, but a command that was left running may.
        is_thinking = any(it.call.kind == "model" for it in self._replayer.open_calls.values())
        if is_thinking or not _HAS_HOOKS.search(settings + as_text(self._source.entry)):
            return False
        recorded = (step for step in self._source.steps if not step.parent and step.status != "held")
        return str(call.args.get("url")).partition("?")[0] in settings or any(it.name == call.name for it in recorded)

    def incoming(self, chunk: bytes) -> bytes:
        with self._replayer.lock:
            due = [call for call in self._quick_calls if f'"{call}"'.encode() in chunk]
            quick = {call: self._quick_calls.pop(call) for call in due}
        return self._handles.for_program(with_arguments(chunk, quick) if quick else chunk)

    def close(self) -> None:
        if differed := [*self._framing.differed, *self._replayer.differed]:
            self._replayer.writer.note("differed", list(map(self._replayer.redactor.text, differed)))
        super().close()
