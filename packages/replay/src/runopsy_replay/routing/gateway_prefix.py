"""The prefix of a run that was recorded through the gateway."""

import functools
import re
import sys
from urllib.parse import urlsplit

from runopsy_adapter.calls import Call
from runopsy_adapter.gateway import own_servers
from runopsy_adapter.gateway.coding_agents import AGENT_TELEMETRY, VENDOR_HOSTS
from runopsy_adapter.wire.conversation import as_text
from runopsy_core.run.identity import ABSENT, canonical, first_difference
from runopsy_core.run.implicit import differing_paths, field_of, parts_of
from runopsy_core.run.model import Step
from runopsy_core.run.records import Stop, stop
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree
from runopsy_replay.routing.matching import LiveCall, Sameness
from runopsy_replay.routing.prefix import Prefix
from runopsy_replay.routing.sessions.line import SessionLine
from runopsy_replay.routing.steadying import differences, place_in_conversation, steady, with_offer

_HOOK_INPUTS = (("hook_event_name", "session_id", "transcript_path"), ("agent-turn-complete", "turn-id"))
_PUBLIC_API = re.compile(r"/v\d+/(?!mcp_servers|code/)")
"""A user's own program may call that, too."""
OVERLOOKED = "overlooked"
"""The note in which a verification keeps `GatewayPrefix.overlooked`."""


class GatewayPrefix(Prefix):
    """Its requests come from several processes at once, so only a conversation's own order counts."""

    _compared: Call | None = None
    _resembling: Step | None = None

    @classmethod
    def awaited(cls, run: Run, at: int | None) -> list[Step]:
        """Behind the gateway, caches and timing decide whether some requests are made."""
        is_known, uses_tools = run.coding_agent is not None, any(step.is_wire for step in run.steps)
        line = SessionLine(run, at)

        def may_be_left_out(step: Step) -> bool:
            if step.kind == "model":
                return is_known and (uses_tools or line.is_prompted) and line.is_optional(step)
            if is_known and step.kind == "http" and _is_the_agents_own(run, step):
                return True
            if step.status == "error" and _is_for_own_server(run, step):
                return True
            if step.parent:
                return step.declared == "read"
            return is_known

        return [step for step in super().awaited(run, at) if step.index == at or not may_be_left_out(step)]

    @functools.cached_property
    def line(self) -> SessionLine:
        return SessionLine(self.source, self.at)

    def pair(self, call: Call, step: Step | None) -> None:
        """Say which step a coding agent's model request is, in place of a comparison."""
        self._compared, self._resembling = call, step

    @functools.cached_property
    def _places(self) -> dict[Step, int]:
        return {step: place_in_conversation(step.kind, step.asked_tree) for step in self._steps}

    @functools.cached_property
    def _differing(self) -> dict[int, list[Tree]]:
        return {}

    def overlooked(self) -> list[Tree]:
        """Where the requests differed from their steps: the step, the field, and both texts. A verdict judges them."""
        return [
            [step.index, *it]
            for step in self._steps
            if step in self.taken
            for it in self._differing.get(step.index, ())
        ]

    def _note_differences(self, step: Step, call: Call) -> None:
        """A coding agent is not the code under test, and a fork claims nothing."""
        if self.source.coding_agent or self.at != sys.maxsize or step.index in self._differing:
            return
        is_fetch = str(call.args.get("url")).endswith("/git-upload-pack")
        trees = (self.varying.tree(canonical(call.kind, args)) for args in (step.asked_tree, call.args))
        found = [] if is_fetch else [[it.field, as_text(it.recorded), as_text(it.live)] for it in differences(*trees)]
        then, now = parts_of(step.about), parts_of(call.about) or {}
        for path in differing_paths(then, now) if then is not None else ():
            found.append([field_of(path), *((parts or {}).get(path, ABSENT) for parts in (then, now))])
        self._differing[step.index] = found

    def _steady(self, kind: str, args: Tree) -> Tree:
        return steady(kind, self.varying.tree(args))

    def _first_branch(self) -> int:
        return 0

    def is_beside_fork_step(self, step: Step) -> bool:
        return step.index > self.at and step.kind == "model"

    def find(self, live: LiveCall, parent: int) -> Step | None:
        exact = super().find(live, parent) if live.call.kind != "model" else None
        return exact if exact and exact.index <= self.at else self.resembling(live.call) or exact

    def resembling(self, call: Call) -> Step | None:
        """The first step that is still to come, and differs from this call only as `steadying` allows."""
        if call is not self._compared:  # The replayer asks about a model request before the playhead does.
            self._compared, self._resembling = call, self._first_resembling(call)
            if self._resembling:
                self._note_differences(self._resembling, call)
        return self._resembling

    @functools.cached_property
    def _sameness(self) -> Sameness:
        return Sameness(lambda *pair: not first_difference(*(self._steady("model", args) for args in pair)))

    def _first_resembling(self, call: Call) -> Step | None:
        step = self.expected()
        is_due = step and step.kind == call.kind == "model" and step.index <= self.at
        if step and is_due and self._sameness.holds(step.asked_tree, call.args):
            return step
        place = place_in_conversation(call.kind, call.args)
        places = [step for step in self._rivals(call) if self._places[step] == place]
        wanted = self._steady(call.kind, call.args) if places else None
        return next((it for it in places if not first_difference(self._steady(it.kind, it.asked_tree), wanted)), None)

    def _rivals(self, call: Call) -> list[Step]:
        """After the fork step only a side request may be this loose: it can come early, and has no effect."""
        waiting = [step for step in self._steps if step.kind == call.kind and step not in self.taken]
        is_open = self.next_index() <= self.at
        return [step for step in waiting if step.index <= self.at or (is_open and self._is_side_request(step))]

    def _is_side_request(self, step: Step) -> bool:
        return step.kind == "model" and self.source.coding_agent is not None and self.line.is_aside(step)

    def explain(self, live: LiveCall, parent: int) -> Stop:
        call = live.call
        rivals = [step for step in self._rivals(call) if step.facts.get("asked_model", step.name) == call.name]
        if not rivals:
            return super().explain(live, parent)
        nearest = max(rivals[:20], key=lambda step: live.shared_with(step.asked_tree))
        found = first_difference(self._steady(call.kind, nearest.asked_tree), self._steady(call.kind, call.args))
        reason, field = (with_offer(found), found.field) if found else ("it was called out of turn", "call")
        return stop("diverged", "call", nearest.name, reason, nearest.index, field)


def prefix_type(source: Run) -> type[Prefix]:
    return GatewayPrefix if source.header.gateway else Prefix


def _is_the_agents_own(run: Run, step: Step) -> bool:
    tool = run.by_index.get(step.parent or 0)
    return is_hook_input(step.asked_tree) or is_housekeeping(step.asked_tree, tool.args_tree if tool else None)


def is_housekeeping(request: Tree, tool_args: Tree) -> bool:
    """Whether a request goes to a coding agent's vendor or its telemetry, and the tool at work did not ask for that."""
    address = urlsplit(str(request.get("url")))
    host = address.hostname or ""
    is_vendors_own = VENDOR_HOSTS.fullmatch(host) and not _PUBLIC_API.match(address.path)
    return bool(is_vendors_own or AGENT_TELEMETRY.fullmatch(host)) and host not in as_text(tool_args)


def is_hook_input(request: Tree) -> bool:
    """Whether a request carries what a coding agent gives its hooks, which names the session."""
    text = as_text(request)
    return any(all(word in text for word in words) for words in _HOOK_INPUTS)


def _is_for_own_server(run: Run, step: Step) -> bool:
    """Such a request is a step only if it came before the server had started."""
    ports = run.lineage[-1].notes.get(own_servers.NOTE, ())
    return step.kind == "http" and any(
        f" {host}:{port}/" in step.name for host in own_servers.LOOPBACK for port in ports
    )


def is_vendors(source: Run, url: str) -> bool:
    """Whether a request is a coding agent's own, such as a look for updates."""
    return bool(source.coding_agent and VENDOR_HOSTS.fullmatch(urlsplit(url).hostname or ""))
