"""What every search for the decisive step shares. A search only decides which forks to ask for, so the same outcomes
give the same search.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from runopsy_replay.experiments.beliefs import (
    MEDIATES,
    PRIORS,
    Belief,
    about_borrowing,
    about_rerunning,
)
from runopsy_replay.experiments.statistics import Count

How = Literal["live", "borrowed"]

UNUSABLE_AFTER = 3
"""A kind of fork that could not be judged this often is not tried again."""


class Arm(NamedTuple):
    """One kind of fork."""

    how: str
    """`live`: the step runs again. `kept`: it has its recorded result. `borrowed`: it has the good run's.
    `repeated`: it runs again, but the program's draws before it stay as recorded.
    """
    at: int
    part: int = 0
    """Which run of an experiment over several it forks."""

    @property
    def first_live(self) -> int:
        return self.at + 1 if self.how in ("kept", "borrowed") else self.at


class Suspect(TypedDict):
    step: int
    weight: float
    """How likely it is to be the cause before any fork, against the others."""
    next: int | None
    """The step after it at its own level, if there is one."""
    after_draw: bool
    """Whether the program drew a random value just before it."""
    tokens: NotRequired[int]
    """That the recording used from this step on."""
    heard: NotRequired[list[int]]
    """For a model call, the last few tool calls and requests since the model call before it."""
    mediates: NotRequired[float]
    """How likely it is that borrowing this step repairs a run whose cause came earlier."""


class Sample(TypedDict):
    run: str
    arm: str
    at: int
    part: NotRequired[int]
    purpose: str
    outcome: str
    """`passed`, `failed`, or why it is counted apart."""
    detail: str
    held: list[str]
    tokens: int
    cost: NotRequired[float | None]
    seconds: NotRequired[float]
    """That its live model calls took."""
    differed: Literal["call", "result"] | None
    """What of the fork step first went otherwise than in the recording."""
    unchanged: NotRequired[list[int]]
    """The suspects that ran again and went as in the recording."""


Draw = Callable[[str, list[Arm]], list[Sample]]
"""Runs one fork of each arm, for a purpose. It gives fewer once a ceiling is reached."""


def tally(samples: list[Sample]) -> Count:
    outcomes = Counter(sample["outcome"] for sample in samples)
    return Count(outcomes["passed"], outcomes["failed"])


def control_of(suspect: Suspect) -> Arm:
    """The fork in which the suspect stays as it was, and all after it runs again."""
    return Arm("live", suspect["next"]) if suspect["next"] else Arm("kept", suspect["step"])


@dataclass
class Finding:
    ending: Literal["found", "drawn", "no_cause", "unconfirmed", "ceiling", "unusable", "passes"]
    step: int | None = None
    how: How | None = None
    treatment: tuple[Sample, ...] = ()
    control: tuple[Sample, ...] = ()


class Over(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def _place(how: How, steps: list[int], sample: Sample) -> int | None:
    """Which of a belief's counts the sample belongs to, if it bears on that belief."""
    if sample["arm"] == "repeated":
        return None
    if how == "borrowed":
        return bisect_left(steps, sample["at"]) if sample["arm"] == "borrowed" else len(steps)
    return None if sample["arm"] == "borrowed" else bisect_left(steps, Arm(sample["arm"], sample["at"]).first_live)


class Search:
    priors = PRIORS

    def __init__(self, suspects: dict[How, list[Suspect]], draw: Draw, width: int) -> None:
        self.suspects = {how: found for how, found in suspects.items() if found}
        self.samples: list[Sample] = []
        self._draw, self._width = draw, width
        self._beliefs: dict[How, Belief] = {}

    def run(self) -> Finding:
        try:
            self._seek()
        except Over as over:
            return over.finding
        return Finding("no_cause")

    def _seek(self) -> None:
        """Raises `Over` with what it found, and returns if no step stands out."""
        raise NotImplementedError

    def _weights(self, how: How) -> list[float]:
        return [suspect["weight"] for suspect in self.suspects[how]]

    def belief(self, how: How) -> Belief:
        if how not in self._beliefs:
            self._beliefs[how] = self._weigh(how)
        return self._beliefs[how]

    def _weigh(self, how: How) -> Belief:
        steps = [suspect["step"] for suspect in self.suspects[how]]
        counts = [Count()] * (len(steps) + 1)
        for sample in self.samples:
            if (place := _place(how, steps, sample)) is not None:
                counts[place] = counts[place].plus(*tally([sample]))
        if how == "live":
            return about_rerunning(self.priors, self._weights(how), counts)
        mediates = [suspect.get("mediates", MEDIATES) for suspect in self.suspects[how]]
        return about_borrowing(self.priors, self._weights(how), mediates, counts)

    def _arms(self, how: How) -> list[Arm]:
        """The fork for each of a belief's places."""
        suspects = self.suspects[how]
        return [*(Arm(how, suspect["step"]) for suspect in suspects), control_of(suspects[-1])]

    def _usable(self, how: How, worths: list[float]) -> dict[int, float]:
        """The worth of each place, apart from those whose forks could not be judged."""
        arms = self._arms(how)
        wasted: Counter[Arm] = Counter()
        for sample in self.samples:
            wasted[Arm(sample["arm"], sample["at"])] += -1 if tally([sample]).total else 1
        usable = {place: worth for place, worth in enumerate(worths) if wasted[arms[place]] < UNUSABLE_AFTER}
        if not usable:
            raise Over(Finding("unusable"))
        return usable

    def _take(self, purpose: str, arms: list[Arm]) -> list[Sample]:
        self.samples += (taken := self._draw(purpose, arms))
        self._beliefs.clear()
        if len(taken) < len(arms):
            raise Over(Finding("ceiling"))
        if len(self.samples) >= 8 and tally(self.samples[-16:]).total * 4 <= len(self.samples[-16:]):
            raise Over(Finding("unusable"))
        return taken
