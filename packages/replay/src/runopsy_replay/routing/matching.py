"""Finds the recorded call that a live call is identical to."""

import functools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence

import orjson

from runopsy_adapter.calls import Call
from runopsy_core.errors import Refused
from runopsy_core.run.identity import canonical, fingerprint, first_difference
from runopsy_core.run.implicit import AlteredAttributes
from runopsy_core.run.model import Step
from runopsy_core.run.records import later_runs
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.prefix_cache import history_key_of, shared_length
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree
from runopsy_replay.routing.spec import ReplaySpec


class LiveCall:
    """A live call's arguments, in each form that matching may need, each worked out at most once."""

    def __init__(self, call: Call, redactor: Redactor, altered: AlteredAttributes) -> None:
        self.call = call
        self._args = call.args
        self._redactor = redactor
        self._altered = altered
        self._canonical: Tree = None

    @functools.cached_property
    def data(self) -> bytes:
        return orjson.dumps(self._args)

    @property
    def canonical(self) -> Tree:
        if self._canonical is None:
            args = self.call.args
            self._canonical = canonical(
                self.call.kind, self._redactor.tree(args) if self._redactor.suspects(self.data) else args
            )
        return self._canonical

    @functools.cached_property
    def unredacted(self) -> Tree:
        """None if it holds no secret."""
        plain = canonical(self.call.kind, self.call.args)
        return None if plain == self.canonical else plain

    @property
    def digest(self) -> str:
        return fingerprint([self.call.name, self.canonical])

    def fits_once_redacted(self, recorded: Tree) -> bool:
        """A recording may hold what we now redact: its rules were older, or it had yet to learn the secret."""
        return self.unredacted is not None and first_difference(self._redactor.tree(recorded), self.canonical) is None

    def implicit_difference(self, step: Step, *, in_self: bool = True) -> str | None:
        return self._altered.first_difference(step, self.call.about, in_self=in_self) if step.about else None

    def shared_with(self, args: Tree) -> int:
        """How many arguments another call has in common with this one."""
        return sum(args.get(key) == value for key, value in self.canonical.items()) if isinstance(args, dict) else 0


def _same_bytes(recorded: Tree, live: Tree) -> bool:
    return orjson.dumps(recorded) == orjson.dumps(live)


class Sameness:
    """Whether two trees are the same. The messages that both share with the last such pair are not read again."""

    def __init__(self, same: Callable[[Tree, Tree], bool] = _same_bytes) -> None:
        self._same = same
        self._recorded: list[Tree] = []
        self._live: list[Tree] = []

    def holds(self, recorded: Tree, live: Tree) -> bool:
        key = history_key_of(recorded)
        if key is None or key != history_key_of(live) or len(recorded[key]) != len(live[key]):
            return self._same(recorded, live)
        known = min(shared_length(self._recorded, recorded[key]), shared_length(self._live, live[key]))
        if is_same := self._same(*({**tree, key: tree[key][known:]} for tree in (recorded, live))):
            self._recorded, self._live = recorded[key], live[key]
        return is_same


class Candidates:
    """Recorded calls of one name, oldest first. `used` is shared, and may grow behind our back."""

    def __init__(self, used: set[Step], *, as_asked: bool) -> None:
        self.all: list[Step] = []
        self._used = used
        self._as_asked = as_asked
        self._next, self._sameness = 0, Sameness()
        self._by_fingerprint: dict[str, deque[Step]] | None = None
        self._redacted: list[Step] = []
        self._alike: dict[str, list[Step]] | None = None

    def _args(self, step: Step) -> Tree:
        return step.asked_tree if self._as_asked else step.args_tree

    def find(self, live: LiveCall) -> Step | None:
        """The oldest unused call that is identical."""
        while self._next < len(self.all) and self.all[self._next] in self._used:
            self._next += 1
        if self._next == len(self.all):
            return None
        expected = self.all[self._next]
        if self._sameness.holds(self._args(expected), live.call.args) and not live.implicit_difference(expected):
            return expected
        return expected if self.same(expected, live) else self._search(live)

    def _search(self, live: LiveCall) -> Step | None:
        if self._by_fingerprint is None:
            self._by_fingerprint = {}
            for step in self.all[self._next :]:
                args = canonical(step.kind, self._args(step))
                self._by_fingerprint.setdefault(fingerprint(args), deque()).append(step)
                if b"REDACTED" in orjson.dumps(args):
                    self._redacted.append(step)
        alike = self._by_fingerprint.get(fingerprint(live.canonical), deque())
        if not alike and live.unredacted is not None:
            alike = self._by_fingerprint.get(fingerprint(live.unredacted), deque())
        while alike and alike[0] in self._used:
            alike.popleft()
        for step in alike:
            if step not in self._used and not live.implicit_difference(step):
                return step
        return next((step for step in self._redacted if step not in self._used and self.same(step, live)), None)

    def alike(self, live: LiveCall) -> list[Step]:
        """Every call with the same arguments, used or not, oldest first."""
        if self._alike is None:
            self._alike = {}
            for step in self.all:
                args = canonical(step.kind, self._args(step))
                self._alike.setdefault("" if b"REDACTED" in orjson.dumps(args) else fingerprint(args), []).append(step)
        forms = (fingerprint(form) for form in (live.canonical, live.unredacted) if form is not None)
        exact = [step for form in forms for step in self._alike.get(form, ())]
        return exact + [step for step in self._alike.get("", ()) if self._same_arguments(step, live)]

    def identical(self, live: LiveCall) -> list[Step]:
        return [step for step in self.alike(live) if not live.implicit_difference(step)]

    def same(self, step: Step, live: LiveCall) -> bool:
        return not live.implicit_difference(step) and self._same_arguments(step, live)

    def same_but_for_self(self, step: Step, live: LiveCall) -> bool:
        return not live.implicit_difference(step, in_self=False) and self._same_arguments(step, live)

    def _same_arguments(self, step: Step, live: LiveCall) -> bool:
        recorded = canonical(step.kind, self._args(step))
        if fingerprint(recorded) == fingerprint(live.canonical):
            return True
        if b"REDACTED" in orjson.dumps(recorded) and first_difference(recorded, live.canonical) is None:
            return True
        return live.fits_once_redacted(recorded)


class CallIndex:
    def __init__(self, steps: Iterable[tuple[Hashable, Step]], used: set[Step], *, as_asked: bool) -> None:
        self._groups: dict[tuple[Hashable, str, str], Candidates] = {}
        self._none = Candidates(used, as_asked=as_asked)
        for place, step in steps:
            name = step.facts.get("asked_model", step.name) if as_asked and step.kind == "model" else step.name
            key = (place, step.kind, name)
            if key not in self._groups:
                self._groups[key] = Candidates(used, as_asked=as_asked)
            self._groups[key].all.append(step)

    def group(self, live: LiveCall, place: Hashable = None) -> Candidates:
        call = live.call
        if found := self._groups.get((place, call.kind, call.name)):
            return found
        # A secret in a URL's path may be redacted in only one of the two names.
        alike = (
            group
            for (where, kind, name), group in (self._groups.items() if call.kind == "http" else ())
            if (where, kind) == (place, "http") and _names_fit(name, call.name)
        )
        return next(alike, self._none)


def _names_fit(one: str, other: str) -> bool:
    if ("REDACTED" in one) == ("REDACTED" in other):
        return False
    return first_difference(one, other) is None or first_difference(other, one) is None


def followed_runs(source: Run, spec: ReplaySpec) -> list[Run]:
    """The runs that a fork goes on through. What they did has happened too."""
    names = later_runs(spec.entry or source.entry)
    kept = [name for name in names if name.isalnum() and source.store.run_folder(name).is_dir()]
    # An imported fork comes without them. Their effects then wait at the gate, unless the plan allows new ones.
    if kept != names and spec.rules.allow:
        raise Refused("A later turn of this thread is gone, so --allow might repeat what it did; leave that out.")
    return [source.store.load(name) for name in kept]


class Ancestry:
    """Every call that an ancestor made, each once however many forks have reused it, and other forks' effects."""

    def __init__(self, source: Run, later: Sequence[Run] = ()) -> None:
        self.used: set[Step] = set()
        self.owner: dict[Step, Run] = {}
        self.runs: list[Run] = []
        self.of_other_forks: set[Step] = set()
        self._by_root: dict[tuple[str, int], Step] = {}
        self._by_id: dict[str, Run] = {}
        for run in (*source.lineage, *later):
            self._add(run, run.steps)
        self.index = CallIndex(((None, step) for step in self.owner), self.used, as_asked=False)

    def _add(self, run: Run, steps: Iterable[Step]) -> None:
        self.runs.append(self._by_id.setdefault(run.id, run))
        for step in steps:
            # What a change or a stub answered is not what happened; an older run knows that.
            real = (
                step.status != "held" and not step.is_wire and step.source != "stubbed" and not step.facts.get("given")
            )
            if real and self._by_root.setdefault(run.root_of(step), step) is step:
                self.owner[step] = run

    def add_fork(self, fork: Run, effects: Sequence[Step]) -> None:
        """`effects` are those that a fork outside the lineage performed itself."""
        self._add(fork, effects)
        self.of_other_forks.update(effects)
        self.index = CallIndex(((None, step) for step in self.owner), self.used, as_asked=False)

    def original(self, run: Run, step: Step) -> Step | None:
        return self._by_root.get(run.root_of(step))

    def first_made(self, step: Step) -> tuple[Run, Step]:
        """The run that really made the call which a step stands for, and its own step."""
        run_id, index = self.owner[step].root_of(step)
        run = self._by_id.get(run_id)
        return (run, run.by_index[index]) if run and index in run.by_index else (self.owner[step], step)

    def use(self, run: Run, step: Step) -> None:
        if original := self.original(run, step):
            self.used.add(original)

    def is_used(self, run: Run, step: Step) -> bool:
        return self.original(run, step) in self.used

    def nearest(self, live: LiveCall) -> Step | None:
        """The finished call of the same tool that shares most arguments; an unused one if there is a tie."""

        def closeness(step: Step) -> tuple[bool, int, bool]:
            return step.status == "ok", live.shared_with(step.args_tree), step not in self.used

        return max((step for step in self.index.group(live).all if step.has_result), key=closeness, default=None)
