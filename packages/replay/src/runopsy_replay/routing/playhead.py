"""How far a replay has come: the steps that it has used, and whether it has passed the fork step."""

from collections.abc import Callable, Iterable, Sequence

from runopsy_adapter.calls import Call, Grant
from runopsy_core.run.implicit import AlteredAttributes, unknown_parts
from runopsy_core.run.model import Step
from runopsy_core.run.records import Alteration, Stop
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Run
from runopsy_replay.routing.gateway_prefix import prefix_type
from runopsy_replay.routing.matching import Ancestry, CallIndex, LiveCall, followed_runs
from runopsy_replay.routing.routes import Context, Earlier, Give, Perform, Reuse, Route
from runopsy_replay.routing.spec import ReplaySpec


class ObjectState:
    """A cart that `add_item` fills is the same at `checkout` only if the very same calls came before."""

    def __init__(self, source: Run, later: Sequence[Run] = ()) -> None:
        self._altering = {
            run.id: [step for step in run.steps if _altered_by(step)] for run in (*source.lineage, *later)
        }
        self.altered = AlteredAttributes(step for steps in self._altering.values() for step in steps)
        self._served: dict[str, set[tuple[str, int]]] = {}
        self._performed: set[str] = set()

    def served(self, run: Run, step: Step) -> None:
        for attribute in _altered_by(step):
            self._served.setdefault(attribute, set()).add(run.root_of(step))

    def performed(self, altered: dict[str, Alteration]) -> None:
        self.altered.add(altered, 0)
        self._performed.update(altered)

    def may_differ(self, run: Run, step: Step) -> bool:
        earlier = [other for other in self._altering[run.id] if other.index < step.index]
        for attribute in self.altered.state_of(step):
            then = {run.root_of(other) for other in earlier if attribute in _altered_by(other)}
            if attribute in self._performed or then != self._served.get(attribute, set()):
                return True
        return False


def _altered_by(step: Step) -> Iterable[str]:
    return step.seen.get("altered", ()) if step.seen else ()


class Playhead:
    """Makes the context of each call, and moves on by the route that was followed."""

    def __init__(
        self, source: Run, spec: ReplaySpec, redactor: Redactor, files_differ: Callable[[Run, Step], bool]
    ) -> None:
        self.prefix = prefix_type(source)(source, spec.at)
        later = followed_runs(source, spec)
        self.ancestry = Ancestry(source, later)
        self.object_state = ObjectState(source, later)
        self.forked = False
        self.tokens = 0
        self.cost = 0.0
        self.stop: Stop | None = None
        """Why the gate is shut. It never opens again."""
        self._source, self._spec, self._redactor, self._files_differ = source, spec, redactor, files_differ
        self._repeated: set[Step] = set()
        repeats = ((None, source.step(index)) for index in spec.rules.repeat)
        self._repeats = CallIndex(repeats, self._repeated, as_asked=False)
        self._replaced: list[Step] = []
        self._latest: LiveCall | None = None
        self._note_fork_point()

    def live(self, call: Call) -> LiveCall:
        if self._latest is None or self._latest.call is not call:
            self._latest = LiveCall(call, self._redactor, self.object_state.altered)
        return self._latest

    def context(self, call: Call, parent: int | None, inside: Grant | None) -> Context:
        """`parent` is the recorded step that the call is made inside: 0 for none, None for one that is not recorded."""
        step = None if parent is None else self.prefix.find(self.live(call), parent)
        if step and self.forked and not self._spec.strict and self._is_outdated(self._source, step):
            step = None
        replayed_code = parent is not None and (inside is None or inside.level == "reentered")
        must_match, stopped = replayed_code and not self.forked, self.stop is not None
        if step is None:
            return Context(self, None, True, False, must_match, inside, self.tokens, stopped, cost=self.cost)
        in_order = self.forked or self.prefix.in_order(step)
        beside = must_match and self.prefix.is_beside_fork_step(step)
        return Context(self, step, in_order, beside, must_match, inside, self.tokens, stopped, cost=self.cost)

    def follow(self, route: Route) -> None:
        if isinstance(route, Give):
            # The change answered this step, but it did happen, so no mere `--allow` repeats it.
            self.prefix.taken.update([route.step, *self._source.descendants(route.step)])
            self.ancestry.use(self._source, route.step)
            self._replaced += filter(None, [self.ancestry.original(self._source, route.step)])
        elif isinstance(route, Reuse):
            self._use(route.run, route.step)
        elif isinstance(route, Perform) and route.repeats:
            self._repeated.add(route.repeats)
            for step in (route.repeats, *self._source.descendants(route.repeats)):
                self.ancestry.use(self._source, step)
        if route.counterpart:
            self.prefix.taken.add(route.counterpart)
        self._note_fork_point()

    def _use(self, run: Run, step: Step) -> None:
        if step.facts.get("scope"):  # A hand-off only groups steps, and each of those is served by itself.
            self.prefix.taken.add(step)
            return
        for member in (step, *run.descendants(step)):
            self.ancestry.use(run, member)
            self.object_state.served(run, member)
            if run is self._source:
                self.prefix.taken.add(member)

    def _note_fork_point(self) -> None:
        """A change of the call takes effect at the fork step, and any other just before it."""
        if self.forked or self._spec.at is None:
            return
        reached = self._source.by_index.get(self._spec.at) in self.prefix.taken
        self.forked = reached or (self.prefix.next_index() >= self._spec.at and self._spec.call_change is None)

    def to_repeat(self, call: Call) -> Step | None:
        live = self.live(call)
        return self._repeats.group(live).find(live)

    def earlier(self, call: Call) -> Earlier | None:
        live = self.live(call)
        group = self.ancestry.index.group(live)
        if step := group.find(live):
            run = self.ancestry.owner[step]
            return Earlier(run, step, step.ran_to_its_end and not self._is_outdated(run, step))
        # A framework may count its retries in an attribute of the tool, so a retry is compared without its `self`.
        step = next(
            (done for done in self._replaced if done in group.all and group.same_but_for_self(done, live)), None
        )
        return Earlier(self.ancestry.owner[step], step, reusable=False) if step else None

    def _is_outdated(self, run: Run, step: Step) -> bool:
        """Whether a recorded result may depend on something that is not known to be as it was."""
        if unknown_parts(step) or self.object_state.may_differ(run, step):
            return True
        planned = self._spec.effects.get(step.name)
        uses_files = step.facts.get("shell") or "write" in (step.declared, planned and planned.effect)
        return bool(uses_files) and self._files_differ(run, step)
