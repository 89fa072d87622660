"""The search for the decisive step. It only decides which forks to ask for, so the same outcomes give the same
search.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, NotRequired

from typing_extensions import TypedDict

from runopsy_replay.experiments.beliefs import Belief, about_borrowing, about_rerunning
from runopsy_replay.experiments.statistics import Count, p_greater

How = Literal["live", "borrowed"]

LOOKS = (4, 6, 8, 10, 12, 16, 20, 26, 32, 40)
"""A confirmation is tested when each arm has this many samples."""
THRESHOLDS = (0.015, 0.005, 0.002, 0.001)
"""The p-value that each confirmation in turn must reach. All their looks together err under 5% of the time."""
_WORTH_CONFIRMING = {"live": 0.8, "borrowed": 0.94}
"""Higher for a borrowed step, whose confirmation does not clear the steps before it."""
_WORTH_GOING_ON = 0.25
_TRY_BORROWING, _GIVE_UP = 0.6, 0.97
_UNUSABLE_AFTER = 3
_DECISIVE_ODDS = 50


class Arm(NamedTuple):
    """One kind of fork."""

    how: str
    """`live`: the step runs again. `kept`: it has its recorded result. `borrowed`: it has the good run's.
    `repeated`: it runs again, but the program's draws before it stay as recorded.
    """
    at: int


class Suspect(TypedDict):
    step: int
    weight: float
    """How likely it is to be the cause before any fork, against the others."""
    next: int | None
    """The step after it at its own level, if there is one."""
    after_draw: bool
    """Whether the program drew a random value just before it."""


class Sample(TypedDict):
    run: str
    arm: str
    at: int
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


class _Over(Exception):
    def __init__(self, finding: Finding) -> None:
        self.finding = finding


class Search:
    def __init__(self, suspects: dict[How, list[Suspect]], draw: Draw, width: int) -> None:
        self.suspects = {how: found for how, found in suspects.items() if found}
        self.samples: list[Sample] = []
        self._draw, self._width = draw, width
        self._thresholds = list(THRESHOLDS)

    def run(self) -> Finding:
        # Borrowing comes second: a result from after the cause often repairs the run as well.
        turns: tuple[tuple[How, float], ...] = (("live", _TRY_BORROWING), ("borrowed", _GIVE_UP), ("live", _GIVE_UP))
        try:
            for how, enough in turns:
                while how in self.suspects and (belief := self.belief(how)).no_cause < enough:
                    if belief.causes[belief.leader] >= _WORTH_CONFIRMING[how]:
                        self._confirm(how, belief.leader)
                    else:
                        self._take("search", self._most_telling(how, belief))
        except _Over as over:
            return over.finding
        return Finding("no_cause")

    def bisect(self) -> Finding:
        """For a user who knows that forks repeat: each is believed at once, and nothing is confirmed."""
        try:
            live = self.suspects.get("live", [])
            lost = bisect_left(live, True, key=lambda suspect: not self._passes(Arm("live", suspect["step"])))
            # If every fork passed, the last step may be the cause, or the failure may not come again at all.
            if lost and (lost < len(live) or not self._passes(control_of(live[-1]))):
                return Finding("found", live[lost - 1]["step"], "live")
            for suspect in self.suspects.get("borrowed", []) if not lost else ():
                if self._passes(Arm("borrowed", suspect["step"])):
                    return Finding("found", suspect["step"], "borrowed")
        except _Over as over:
            return over.finding
        return Finding("no_cause")

    def _passes(self, arm: Arm) -> bool:
        for _ in range(_UNUSABLE_AFTER):
            if (count := tally(self._take("bisect", [arm]))).total:
                return bool(count.passed)
        raise _Over(Finding("unusable"))

    def belief(self, how: How) -> Belief:
        steps = [suspect["step"] for suspect in self.suspects[how]]
        counts = [Count()] * (len(steps) + 1)
        for sample in self.samples:
            if sample["arm"] == "repeated":
                continue
            if how == "live" and sample["arm"] != "borrowed":
                place = bisect_left(steps, sample["at"] + (sample["arm"] == "kept"))
            elif how == "borrowed":
                place = bisect_left(steps, sample["at"]) if sample["arm"] == "borrowed" else len(steps)
            else:
                continue
            counts[place] = counts[place].plus(sample["outcome"] == "passed", sample["outcome"] == "failed")
        about = about_rerunning if how == "live" else about_borrowing
        return about([suspect["weight"] for suspect in self.suspects[how]], counts)

    def _most_telling(self, how: How, belief: Belief) -> list[Arm]:
        suspects = self.suspects[how]
        arms = [*(Arm(how, suspect["step"]) for suspect in suspects), control_of(suspects[-1])]
        wasted: Counter[Arm] = Counter()
        for sample in self.samples:
            wasted[Arm(sample["arm"], sample["at"])] += -1 if tally([sample]).total else 1
        worth = {at: value for at, value in enumerate(belief.worth) if wasted[arms[at]] < _UNUSABLE_AFTER}
        if not worth:
            raise _Over(Finding("unusable"))
        chosen = []
        for _ in range(self._width):
            chosen.append(best := max(worth, key=worth.__getitem__))
            # Forks that run together should not all ask the same question.
            for place in worth:
                between = sum(belief.causes[min(place, best) : max(place, best)]) if how == "live" else place != best
                worth[place] *= min(1.0, 0.6 + 2 * between)
        # Earliest first: each fork then finds its prefix in the provider's prompt cache.
        return [arms[place] for place in sorted(chosen)]

    def _take(self, purpose: str, arms: list[Arm]) -> list[Sample]:
        self.samples += (taken := self._draw(purpose, arms))
        if len(taken) < len(arms):
            raise _Over(Finding("ceiling"))
        if len(self.samples) >= 8 and tally(self.samples[-16:]).total * 4 <= len(self.samples[-16:]):
            raise _Over(Finding("unusable"))
        return taken

    def _confirm(self, how: How, place: int) -> None:
        """Test one suspect on fresh samples. Returns only if it is cleared."""
        suspect, threshold = self.suspects[how][place], self._thresholds.pop(0)
        pair = [Arm(how, suspect["step"]), control_of(suspect)]
        fresh: list[Sample] = []
        for look in LOOKS:
            fresh += self._take("confirm", pair * (look - len(fresh) // 2))
            treatment, control = fresh[::2], fresh[1::2]
            if p_greater(tally(treatment), tally(control)) <= threshold:
                mattered = how == "borrowed" or self._is_the_step_itself(suspect, treatment, control)
                ending: Literal["found", "drawn"] = "found" if mattered else "drawn"
                raise _Over(Finding(ending, suspect["step"], how, tuple(treatment), tuple(control)))
            if self.belief(how).causes[place] < _WORTH_GOING_ON:
                break
        if not self._thresholds:
            raise _Over(Finding("unconfirmed"))

    def _is_the_step_itself(self, suspect: Suspect, treatment: list[Sample], control: list[Sample]) -> bool:
        """A fork at a step also redraws the random values just before it, and those may be what mattered."""
        differences = {sample["differed"] for sample in treatment if sample["outcome"] == "passed"}
        if differences in ({None}, {"call"}) or not suspect["after_draw"]:
            return differences != {None}
        # Wald's sequential test. The rates that confirmed the step flatter it, so they are drawn together.
        low = tally(control).plus(1, 2).rate / 2 + tally(control).rate / 2
        high = low + 0.5 * (tally(treatment).rate - low)
        odds = 1.0
        for _ in range(LOOKS[-1] // 2):
            count = tally(self._take("confirm", [Arm("repeated", suspect["step"])] * 2))
            odds *= (high / low) ** count.passed * ((1 - high) / (1 - low)) ** count.failed
            if not 1 / _DECISIVE_ODDS < odds < _DECISIVE_ODDS:
                break
        return odds > 1
