"""The trace model: what one journal holds."""

import difflib
import functools
import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Protocol, cast

from pydantic import BaseModel, ConfigDict, Field, SkipValidation
from pydantic.dataclasses import dataclass

from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import About, Confound, Entry, Event, Facts, HeldCall, Seen, Stop, called_function
from runopsy_core.values.trees import Tree, plain, tag_of

RunStatus = Literal["running", "ok", "failed", "held", "diverged", "interrupted", "unknown"]
StepKind = Literal["model", "tool", "http", "sql", "redis", "process", "stage"]
StepStatus = Literal["ok", "error", "held", "in_doubt"]
StepSource = Literal["live", "reused", "changed", "stubbed", "confined"]


@dataclass(slots=True, repr=False, eq=False, config=ConfigDict(defer_build=True))
class Step:
    """One call that an agent made. The aliases are the journal's keys."""

    index: Annotated[int, Field(alias="i", ge=1)]
    kind: Annotated[StepKind, Field(alias="k")]
    name: Annotated[str, Field(alias="n")]
    _vault: Annotated[Any, Field(alias="vault")]
    status: Annotated[StepStatus, Field(alias="s")] = "in_doubt"
    source: Annotated[StepSource, Field(alias="src")] = "live"
    parent: Annotated[int | None, Field(alias="p")] = None
    """The step that this one was made inside."""
    after: Annotated[int, Field(alias="a")] = 0
    """The step that came before this one in the same task or thread; 0 for none."""
    declared: Annotated[str | None, Field(alias="e")] = None
    """The effect that the tool, or the seam, declared."""
    began: Annotated[int, Field(alias="t0")] = 0
    """Microseconds since the run's first call could be made."""
    ended: Annotated[int | None, Field(alias="t1")] = None
    origin: Annotated[tuple[str, int] | None, Field(alias="o")] = None
    """The run and step where the call was first made, if this step stands for an earlier one."""
    counterpart: Annotated[int | None, Field(alias="x")] = None
    """The step of the parent run that this one matched."""
    about: Annotated[About | None, Field(alias="m"), SkipValidation] = None
    seen: Annotated[Seen | None, Field(alias="f"), SkipValidation] = None
    _args: Annotated[Any, Field(alias="args")] = None
    _asked: Annotated[Any, Field(alias="asked")] = None
    _result: Annotated[Any, Field(alias="r")] = None

    @property
    def args(self) -> Any:
        """The arguments, as plain JSON."""
        return plain(self.args_tree)

    @property
    def result(self) -> Any:
        """The result, or the error, as plain JSON."""
        return plain(self.result_tree)

    @property
    def args_tree(self) -> Tree:
        return self._vault.get(self._args)

    @property
    def asked_tree(self) -> Tree:
        """The arguments that the program gave, before any change replaced them."""
        return self._vault.get(self._args if self._asked is None else self._asked)

    @property
    def result_tree(self) -> Tree:
        return self._vault.get(self._result)

    @property
    def has_result(self) -> bool:
        return self.status in ("ok", "error") or self.source == "stubbed"

    @property
    def ran_to_its_end(self) -> bool:
        return self.has_result and not self.facts.get("cancelled")

    @property
    def is_wire(self) -> bool:
        """Whether this is a tool that we know only from the model's request for it, and the result sent back."""
        return self.about is not None and "call_id" in self.about

    @property
    def was_altered(self) -> bool:
        """Whether a change replaced the arguments that the program gave."""
        return self._asked is not None

    @property
    def facts(self) -> Facts:
        return cast(Facts, {**self.about, **self.seen} if self.about and self.seen else self.about or self.seen or {})

    @property
    def tokens(self) -> int:
        return sum(self.seen.get("tokens", ())) if self.seen else 0

    def __repr__(self) -> str:
        return f"<Step {self.index} {self.kind} {self.name} {self.status}>"


class Header(BaseModel):
    """A journal's first line."""

    model_config = ConfigDict(extra="allow", defer_build=True)

    id: str
    kind: str
    """`agent`, `command`, `fork`, `verify`, `import` or `stages`."""
    started: float
    title: str = ""
    parent: str | None = None
    at: int | None = None
    workspace: str | None = None
    """Where the workspace was when the first ancestor was recorded."""
    checkpoints: Literal["start", "steps"] = "steps"
    payloads: Literal["full", "hashes"] = "full"
    entry: Any = None
    gateway: bool = False
    """Whether its calls were seen by the gateway, and not from inside its process."""
    coverage: int = 1
    """Which calls its recorder made steps of; see `store.upgrades.sight_of`."""

    @property
    def recorded_at(self) -> float:
        """An imported bundle started when it was imported, and has the time of its recording in `clock`."""
        return float(getattr(self, "clock", self.started))


class Gap(NamedTuple):
    why: str
    step: int | None = None
    damage: bool = False
    cause: str | None = None


class Checkpoint(NamedTuple):
    """A change of the workspace's files.

    `start` holds the whole tree, and `opened` adds a database to it. `after` is what a step did.
    `between` is what the program did itself, and will do again; `before` is what a fork's change did.
    """

    when: str
    step: int
    ref: str

    @property
    def is_initial(self) -> bool:
        """Whether it is part of the workspace as the run found it."""
        return self.when in ("start", "opened")

    def precedes(self, index: int) -> bool:
        """Whether this change had been made when step `index` began."""
        return self.step < index if self.when == "after" else self.step <= index


class ValueRead(NamedTuple):
    caller: str
    step: int
    """The step that it was made inside; 0 for none."""
    place: str
    """Tells apart the threads and tasks that share a caller."""
    value: Tree


class Payloads(Protocol):
    """Where a run's arguments and results are kept."""

    def get(self, stored: Tree) -> Tree: ...


class Trace:
    """The part of a run that needs no store."""

    def __init__(self, header: Header, vault: Payloads) -> None:
        self.header = header
        self.vault = vault
        self.id = header.id
        self.kind = header.kind
        self.parent = header.parent
        self.status: RunStatus = "unknown"
        self.steps: list[Step] = []
        self.gaps: list[Gap] = []
        self.checkpoints: list[Checkpoint] = []
        self.values: list[ValueRead] = []
        self.home_before: dict[str, tuple[str, int, str] | None] = {}
        """The paths under the home folder that the run changed, as it found them: a `snapshots.Delta`."""
        self.agent_state: dict[str, str] = {}
        """Each of a coding agent's own folders, and the digest of its manifest when the run began."""
        self.notes: dict[str, Any] = {}
        self.tags: dict[str, str] = {}
        self.ending: Event = {}
        self.head = ""
        """The journal's last hash, which names everything before it."""

    @property
    def output(self) -> Any:
        """What the agent function returned or, for a command, its standard output."""
        return plain(self.output_tree)

    @property
    def output_tree(self) -> Tree:
        return self.vault.get(self.ending.get("output"))

    @property
    def error(self) -> Any:
        """The exception that ended the run, as `{"error", "message"}`, or None."""
        return plain(self.vault.get(self.ending.get("error", self.notes.get("error"))))

    @property
    def entry(self) -> Entry | None:
        """How to start the program again; None when the run does not say."""
        entry = self.vault.get(self.header.entry)
        return cast(Entry, entry) if isinstance(entry, dict) and entry and not tag_of(entry) else None

    @property
    def arguments(self) -> dict[str, Any]:
        """A request, or what the agent function was called with, by name. Names that were not kept are numbers."""
        if self.entry and self.entry["kind"] == "command":
            return {name: plain(value) for name, value in self.entry.get("request", {}).items()}
        if not (called := called_function(self.entry)) or self.kind == "stages":
            return {}
        names = called.get("parameters", [])
        named = {names[n] if n < len(names) else str(n + 1): value for n, value in enumerate(called["args"])}
        return {name: plain(value) for name, value in (named | called["kwargs"]).items()}

    @property
    def stop(self) -> Stop | None:
        """Why a replay was ended early, if it was."""
        return self.notes.get("stop")

    @property
    def divergence(self) -> Stop | None:
        """Where a replay that may go on after a difference first left its recording."""
        return self.notes.get("divergence")

    @property
    def held(self) -> list[HeldCall]:
        """The calls that the gate did not perform, each with `step`, `name` and `reason`."""
        held = [
            HeldCall(step=step.index, name=step.name, reason=step.seen["held"])
            for step in self.steps
            if step.seen and "held" in step.seen
        ]
        stop = self.stop
        if stop and stop["status"] == "held" and all(hold["step"] != stop["step"] for hold in held):
            held.append(HeldCall(step=stop["step"], name=stop["name"], reason=stop["reason"]))
        return held

    @property
    def confounds(self) -> list[Confound]:
        """The reads that saw a later world, each with `code`, `step` and `message`."""
        return [
            Confound(code="later_world", step=step.index, message=step.about["later_world"])
            for step in self.steps
            if step.about and "later_world" in step.about
        ]

    @property
    def lost_calls(self) -> Gap | None:
        """Why it may have made calls that it does not hold."""
        return next((gap for gap in self.gaps if gap.damage or gap.cause == "lost_calls"), None)

    @functools.cached_property
    def by_index(self) -> dict[int, Step]:
        return {step.index: step for step in self.steps}

    @functools.cached_property
    def children(self) -> dict[int, list[Step]]:
        found: dict[int, list[Step]] = {}
        for step in self.steps:
            if step.parent:
                found.setdefault(step.parent, []).append(step)
        return found

    def step(self, index: int) -> Step:
        if index not in self.by_index:
            span = f"its steps are 1 to {self.steps[-1].index}" if self.steps else "it has no steps"
            raise RunopsyError(f"Run {self.id} has no step {index}: {span} (see `runopsy show {self.id}`).")
        return self.by_index[index]

    def find(self, name: int | str) -> Step:
        """A step by its number, by its name, or as `NAME#N` for the Nth of that name."""
        text = str(name).strip()
        if re.fullmatch(r"[+-]?\d{1,18}", text):
            return self.step(int(text))
        numbered = re.fullmatch(r"(.+?)\s*#(\d{1,9})", text)
        wanted, number = (numbered[1], int(numbered[2])) if numbered else (text, 1)
        named = [step for step in self.steps if step.name == wanted]
        named = named or [step for step in self.steps if step.name.lower() == wanted.lower()]
        if 0 < number <= len(named):
            return named[number - 1]
        close = difflib.get_close_matches(wanted, {step.name for step in self.steps}, 1)
        hint = (
            f"it has {len(named)} of that name"
            if named
            else f"did you mean {close[0]}?"
            if close
            else "it has no such call"
        )
        raise RunopsyError(f"Run {self.id} has no step {text!r}: {hint} (see `runopsy show {self.id}`).")

    def caller_of(self, step: Step) -> Step | None:
        """The step whose body made this call. A tool seen on the wire only groups calls, so it is never that."""
        return next((outer for outer in self.enclosing(step) if not outer.is_wire), None) if step.parent else None

    def enclosing(self, step: Step) -> Iterator[Step]:
        """The steps that `step` was made inside, innermost first."""
        while step.parent and step.parent < step.index and step.parent in self.by_index:
            step = self.by_index[step.parent]
            yield step

    def depth_of(self, step: Step) -> int:
        return len(list(self.enclosing(step)))

    def descendants(self, step: Step) -> list[Step]:
        found = list(self.children.get(step.index, ()))
        for child in found:
            found += self.children.get(child.index, ())
        return sorted(found, key=lambda child: child.index)

    def root_of(self, step: Step) -> tuple[str, int]:
        """Names a call across a lineage: a reused step shares this with the step that it stands for."""
        return step.origin or (self.id, step.index)
