"""The test of one suspect: fresh forks that undo the step, against fresh forks that keep it."""

from typing import NamedTuple

from runopsy_replay.experiments.search import Arm, How, Sample, Suspect, control_of, tally
from runopsy_replay.experiments.statistics import p_greater

LOOKS = (4, 5, 6, 7, 8, 9, 10, 11, 12, 14, 16, 20, 26, 32, 40)
"""A confirmation is tested when each arm has this many samples."""
_LAST_EARLY_LOOK = 12


class Threshold(NamedTuple):
    """The p-value that a confirmation must reach. Most causes show early, so the early looks may err more."""

    early: float
    late: float

    def at(self, look: int) -> float:
        return self.early if look <= _LAST_EARLY_LOOK else self.late


THRESHOLDS = (Threshold(0.025, 0.005), Threshold(0.005, 0.005), Threshold(0.002, 0.002), Threshold(0.001, 0.001))
"""For each confirmation in turn. All their looks together err under 5% of the time."""


class Confirmation:
    def __init__(self, how: How, suspect: Suspect) -> None:
        self._undoing, self._keeping = Arm(how, suspect["step"]), control_of(suspect)
        self._undone: list[Sample] = []
        self._kept: list[Sample] = []

    def wanted(self, look: int, width: int) -> list[Arm]:
        """The next round of forks towards this look. Controls lag by one, as other forks may fill their places."""
        to_undo, to_keep = look - len(self._undone), look - len(self._kept)
        arms: list[Arm] = []
        while len(arms) < width and max(to_undo, to_keep) > 0:
            if to_keep > to_undo + 1 or to_undo == 0:
                arms.append(self._keeping)
                to_keep -= 1
            else:
                arms.append(self._undoing)
                to_undo -= 1
        # Earliest first: each fork then finds its prefix in the provider's prompt cache.
        return sorted(arms, key=lambda arm: arm != self._undoing)

    def add(self, sample: Sample) -> None:
        """A step that ran again and went as recorded was kept after all, so that fork is a control."""
        repeated = sample["arm"] == "live" and sample["differed"] is None and tally([sample]).total
        if Arm(sample["arm"], sample["at"]) == self._undoing and not repeated:
            self._undone.append(sample)
        else:
            self._kept.append(sample)

    def arms(self, look: int) -> tuple[list[Sample], list[Sample]]:
        """The treatment and the control. They are of one size, for which the thresholds were worked out."""
        return self._undone[:look], self._kept[:look]

    def p_value(self, look: int) -> float:
        return p_greater(*map(tally, self.arms(look)))
