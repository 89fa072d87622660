"""How far a replay has come: the steps that it has used, and whether it has passed the fork step."""

from collections.abc import Callable, Iterable, Sequence

from runopsy_adapter.calls import Call, Grant
from runopsy_core.run.identity import canonical, fingerprint, first_difference
from runopsy_core.run.implicit import AlteredAttributes, key_of, unknown_parts
from runopsy_core.run.model import Step
from runopsy_core.run.records import Alteration, Stop
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Run
from runopsy_replay.routing.gateway_prefix import prefix_type
from runopsy_replay.routing.matching import Ancestry, CallIndex, LiveCall, followed_runs
from runopsy_replay.routing.routes import Context, Duplicate, Earlier, Give, Perform, Reading, Reuse, Route
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.verdicts import Verdicts
from runopsy_replay.routing.world import World, performed_effects


class ObjectState:
    """A cart that `add_item` fills is the same at `checkout` only if the very same calls came before."""

    def __init__(self, source: Run, later: Sequence[Run] = ()) -> None:
        self._altering = {
            run.id: [step for step in run.steps if _altered_by(step)] for run in (*source.lineage, *later)
        }
        self.altered = AlteredAttributes(step for steps in self._altering.values() for step in steps)
        self._served: dict[str, set[tuple[str, int]]] = {}
        self._performed: set[str] = set()

    def add(self, run: Run) -> None:
        self._altering[run.id] = [step for step in run.steps if _altered_by(step)]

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


def _whole_identity(live: LiveCall) -> str:
    return fingerprint([live.digest, (live.call.about or {}).get("implicit")])


def lost_calls(runs: Iterable[Run]) -> Duplicate | None:
    lossy = ((run, gap) for run in runs if (gap := run.lost_calls))
    return next((Duplicate(run.id, None, False, f"lost calls ({gap.why})") for run, gap in lossy), None)


class Playhead:
    """Makes the context of each call, and moves on by the route that was followed."""

    def __init__(
        self, source: Run, spec: ReplaySpec, redactor: Redactor, files_differ: Callable[[Run, Step], bool]
    ) -> None:
        self.prefix = prefix_type(source)(source, spec.at)
        later = followed_runs(source, spec)
        self.ancestry = Ancestry(source, later)
        self.object_state = ObjectState(source, later)
        self.verdicts = Verdicts(source, spec)
        self.world = World(self.ancestry, self.verdicts, self._is_outdated_read)
        self.made_by_removed_forks: dict[str, str] = {}
        self._performed: set[str] = set()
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

    def learn_of(self, forks: Sequence[Run]) -> None:
        """Other forks of the same recording. What they performed counts as made."""
        known = {run.id for run in self.ancestry.runs}
        for fork in (fork for fork in forks if fork.id not in known):
            self.ancestry.add_fork(fork, [effect.step for effect in performed_effects(fork, self.verdicts)])
            self.object_state.add(fork)
            self.world.forget_histories()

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
            if route.change["kind"] != "error":
                for member in (route.step, *self._source.descendants(route.step)):
                    self.world.come_to(self._source, member)
            self._replaced += filter(None, [self.ancestry.original(self._source, route.step)])
        elif isinstance(route, Reuse):
            self._use(route.run, route.step)
        elif isinstance(route, Perform):
            self._perform(route)
        if route.counterpart:
            self.prefix.taken.add(route.counterpart)
        self._note_fork_point()

    def _perform(self, route: Perform) -> None:
        if route.acts:
            self.world.act(route.acts)
            self._performed.add(_whole_identity(self.live(route.acts)))
        if route.counterpart and route.decision.grant and route.decision.grant.level == "reentered":
            self.world.come_to(self._source, route.counterpart)
        if route.repeats:
            self._repeated.add(route.repeats)
            for step in (route.repeats, *self._source.descendants(route.repeats)):
                self.ancestry.use(self._source, step)
                self.world.come_to(self._source, step)
        if route.rereads:
            self.ancestry.used.add(route.rereads)

    def _use(self, run: Run, step: Step) -> None:
        if step.facts.get("scope"):  # A hand-off only groups steps, and each of those is served by itself.
            self.prefix.taken.add(step)
            return
        for member in (step, *run.descendants(step)):
            self.ancestry.use(run, member)
            self.object_state.served(run, member)
            self.world.come_to(run, member)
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
        step = self._repeats.group(live).find(live)
        # The way on from a hold performs its call once, however often it is used.
        if step and step.status == "held" and self._by_another_fork(live):
            return None
        return step

    def _by_another_fork(self, live: LiveCall) -> bool:
        ancestry = self.ancestry
        unused = (step for step in ancestry.index.group(live).alike(live) if step not in ancestry.used)
        return any(step in ancestry.of_other_forks for step in unused) or live.digest in self.made_by_removed_forks

    def duplicate(self, call: Call) -> Duplicate | None:
        live = self.live(call)
        for step in self.ancestry.index.group(live).alike(live):
            # An earlier release gave each fork a key of its own, so that its headers and objects cannot be compared.
            if not live.implicit_difference(step) or key_of(step.about) != key_of(call.about):
                run, made = self.ancestry.first_made(step)
                return Duplicate(run.id, made.index, made.has_result)
        if _whole_identity(live) in self._performed:
            return Duplicate(None)
        return Duplicate(fork) if (fork := self.made_by_removed_forks.get(live.digest)) else None

    def read(self, call: Call) -> Reading | None:
        return self.world.read(self.live(call))

    def ran_unseen(self, command: Call) -> Duplicate | None:
        recording, asked = self._source.lineage[-1], LiveCall(command, self._redactor, self.object_state.altered)
        for step in recording.steps:
            if step.name == command.name and not first_difference(
                canonical(step.kind, step.args_tree), asked.canonical
            ):
                return Duplicate(recording.id, step.index, False, "does not hold what its child processes sent")
        return None

    def lost_calls(self) -> Duplicate | None:
        return lost_calls(self.ancestry.runs)

    def _is_outdated_read(self, run: Run, step: Step) -> bool:
        """A command, or an MCP server that was started in the workspace, may read that too."""
        is_local = step.kind == "process" or step.facts.get("remote") == "stdio"
        return self._is_outdated(run, step) or (is_local and self._files_differ(run, step))

    def earlier(self, call: Call) -> Earlier | None:
        live = self.live(call)
        group = self.ancestry.index.group(live)
        if step := group.find(live):
            run = self.ancestry.owner[step]
            # The files that another fork's step wrote are not ours to restore.
            wrote = step in self.ancestry.of_other_forks and any(
                it.step == step.index for it in run.checkpoints if it.when == "after"
            )
            return Earlier(run, step, step.ran_to_its_end and not (wrote or self._is_outdated(run, step)))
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
