"""What the router is told about a call, and what it can answer."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from runopsy_adapter.calls import Call, Grant
from runopsy_core.run.model import Step
from runopsy_core.run.records import HoldCause
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree
from runopsy_replay.effects.gate import Decision
from runopsy_replay.routing.alteration import Altered
from runopsy_replay.routing.spec import ChangeData


class Earlier(NamedTuple):
    """An identical call that an ancestor made.

    A retry of the call that the plan's change answered counts as identical even if its `self` differs: CrewAI, for
    one, counts a tool's uses on the tool.
    """

    run: Run
    step: Step
    reusable: bool
    """False if it has no result, if a change replaced that, or if the files that it may depend on have changed."""


class Duplicate(NamedTuple):
    """An identical outside call that has been made, or may have been, and whose result this call cannot have."""

    run: str | None
    """None for this very fork."""
    step: int | None = None
    is_certain: bool = True
    doubt: str = ""
    """Why we cannot tell."""

    def __str__(self) -> str:
        happened = "already happened" if self.is_certain else "may have happened already"
        where = "in this fork" if self.run is None else f"in run {self.run[:8]}"
        step, doubt = f"as step {self.step} " * bool(self.step), f", which {self.doubt}" * bool(self.doubt)
        return f"{'perhaps ' * bool(self.doubt)}a duplicate: the same call {happened}, {step}{where}{doubt}"


class Reading(NamedTuple):
    """What is known of a read of the world outside. Without a step, it has no recorded answer."""

    run: Run | None = None
    step: Step | None = None
    again: bool = False
    """Whether the fork has had that step's result before."""
    confound: str | None = None
    """Why the recorded answer is from a later world."""
    live_confound: str | None = None
    """Why a live answer would be."""


class Past(Protocol):
    """What has happened already. Asking changes nothing."""

    def to_repeat(self, call: Call) -> Step | None: ...
    def earlier(self, call: Call) -> Earlier | None: ...
    def duplicate(self, call: Call) -> Duplicate | None: ...
    def ran_unseen(self, command: Call) -> Duplicate | None:
        """The recording's own run of this command, whose children's requests it does not hold."""

    def read(self, call: Call) -> Reading | None: ...
    def lost_calls(self) -> Duplicate | None:
        """A run that lacks some of its calls, so that nobody can tell whether a call is new."""


class Context(NamedTuple):
    """Where in a replay a call is made."""

    past: Past
    recorded: Step | None = None
    """The unused step of the recording that is this call, in this place."""
    in_order: bool = True
    beside_fork_step: bool = False
    """Whether that step ran in another task than the fork step, and so may come before it this time."""
    must_match: bool = False
    """Whether only a recorded call may be made here: before the fork step, and inside no live call."""
    inside: Grant | None = None
    tokens: int = 0
    """What live model calls will have used, by estimate, once this one and those under way have ended."""
    stopped: bool = False
    wire_tool: str | None = None
    """The name of the tool seen on the wire that the call is made for."""
    surely: bool = True
    """False if it may as well be made for another tool that the model asked for at the same time."""
    cost: float = 0.0
    """The same in US dollars, if the plan has a ceiling of cost."""
    tools: tuple[str, ...] = ()
    """The names of the tools that the call is made inside."""
    child_of: Call | None = None
    """For a child process's request: the command or tool that is at work."""


class Connection(NamedTuple):
    """An attempt to reach an address, by any code in a fork."""

    target: str
    """`HOST:PORT`, or the path of a unix socket."""
    who: str
    """What made it, in words."""
    inside: Grant | None = None
    is_for_its_call: bool = False
    """Whether the client of the call in progress makes it, to that call's server or to a known proxy."""
    is_past_fork_step: bool = False


@dataclass(slots=True, kw_only=True)
class _Route:
    counterpart: Step | None = None
    """The recorded step whose place the call takes."""
    altered: Altered | None = None
    confound: str | None = None
    """Why the answer to this read is from a later world."""


@dataclass(slots=True)
class Reuse(_Route):
    """Serve a recorded step, and the steps inside it."""

    run: Run
    step: Step
    again: bool = False


@dataclass(slots=True)
class Give(_Route):
    """Answer with the plan's result or error."""

    step: Step
    change: ChangeData


@dataclass(slots=True)
class Perform(_Route):
    decision: Decision
    repeats: Step | None = None
    acts: Call | None = None
    """The call as it is made, if it may have an outside effect."""
    rereads: Step | None = None
    """The recorded read whose answer a live one replaces."""


@dataclass(slots=True)
class Stub(_Route):
    decision: Decision
    value: Tree


@dataclass(slots=True)
class Hold(_Route):
    """Do not perform the call. If the decision is `ask`, a person may still allow it."""

    decision: Decision
    cause: HoldCause = "effect"
    goes_on: bool = False
    """Whether the call gets a stand-in result, where otherwise the replay stops."""
    duplicate: Duplicate | None = None


@dataclass(slots=True)
class Diverge(_Route):
    """The call is not the one that the recording has here."""


Route = Reuse | Give | Perform | Stub | Hold | Diverge
