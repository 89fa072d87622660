"""What a fork shows beyond its outcome: a step that went as recorded in a fork that passed is not the cause."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from runopsy_replay.experiments.search import Arm, Sample, Suspect, tally
from runopsy_replay.experiments.statistics import Count

_BYSTANDER = {0.002: 0.3, 0.15: 0.1, 0.4: 0.1, 0.7: 0.1, 0.9: 0.1, 0.998: 0.3}
"""The prior weight of each rate at which a step that does not matter goes as recorded."""
_CULPRIT = {0.002: 0.3, 0.25: 0.2, 0.6: 0.15, 0.97: 0.35}
"""The same for the cause, in the forks that fail."""
_LUCK = 0.03
"""How often a fork that passed had the cause go as recorded."""
_MOST_SUSPICION = 50.0
"""Steps are not as independent as these rates assume, so their word alone never settles a search."""
_ECHO = 0.15
"""How often a later step changes whenever the cause does, and so looks like it."""


class Conduct(NamedTuple):
    """The outcomes of the forks in which a step ran again, by how it went."""

    unchanged: Count = Count()
    changed: Count = Count()


def conduct(suspects: list[Suspect], samples: list[Sample]) -> list[Conduct]:
    found = [Conduct()] * len(suspects)
    for sample in samples:
        if "unchanged" not in sample:
            continue
        same, outcome = set(sample["unchanged"]), tally([sample])
        first = Arm(sample["arm"], sample["at"]).first_live
        for place, suspect in enumerate(suspects):
            unchanged, changed = found[place]
            if suspect["step"] in same:
                found[place] = Conduct(unchanged.plus(*outcome), changed)
            elif suspect["step"] >= first:
                found[place] = Conduct(unchanged, changed.plus(*outcome))
    return found


def _chance(rates: dict[float, float], unchanged: int, changed: int) -> float:
    return sum(weight * rate**unchanged * (1 - rate) ** changed for rate, weight in rates.items())


@lru_cache(maxsize=10_000)
def suspicion(step: Conduct) -> float:
    """How much likelier that conduct is if the step is the cause, than if it does not matter."""
    unchanged, changed = step
    in_passes = _LUCK**unchanged.passed * (1 - _LUCK) ** changed.passed
    if_cause = in_passes * _chance(_CULPRIT, unchanged.failed, changed.failed)
    if_not = _chance(_BYSTANDER, unchanged.total, changed.total)
    return min(if_cause / if_not, _MOST_SUSPICION) if if_not else 1.0


def explained(suspicions: list[float]) -> list[float]:
    """For each step, how well a cause there would explain the most suspicious step after it, as its echo."""
    strongest_later = list(accumulate(reversed(suspicions[1:]), max, initial=1.0))[::-1]
    return [1 - _ECHO + _ECHO * later for later in strongest_later]
