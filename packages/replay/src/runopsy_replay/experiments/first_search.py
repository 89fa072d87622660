"""The search of a plan that names no other. It is frozen: a stored blame replays only if it asks the same."""

from typing import Literal

from runopsy_replay.experiments.beliefs import Belief
from runopsy_replay.experiments.search import Arm, Finding, How, Over, Sample, Search, Suspect, control_of, tally
from runopsy_replay.experiments.statistics import p_greater

_LOOKS = (4, 6, 8, 10, 12, 16, 20, 26, 32, 40)
_THRESHOLDS = (0.015, 0.005, 0.002, 0.001)
_TURNS: tuple[tuple[How, float], ...] = (("live", 0.6), ("borrowed", 0.97), ("live", 0.97))
_WORTH_CONFIRMING = {"live": 0.8, "borrowed": 0.94}
_WORTH_GOING_ON = 0.25
_DECISIVE_ODDS = 50
_WIDEST_ROUND = 3


class FirstSearch(Search):
    def _seek(self) -> None:
        thresholds = list(_THRESHOLDS)
        for how, enough in _TURNS:
            while how in self.suspects and (belief := self.belief(how)).no_cause < enough:
                if belief.causes[belief.leader] < _WORTH_CONFIRMING[how]:
                    self._take("search", self._most_telling(how, belief))
                    continue
                self._confirm(how, belief.leader, thresholds.pop(0))
                if not thresholds:
                    raise Over(Finding("unconfirmed"))

    def _most_telling(self, how: How, belief: Belief) -> list[Arm]:
        arms, worth, chosen = self._arms(how), self._usable(how, belief.worth), []
        for _ in range(min(self._width, _WIDEST_ROUND)):
            chosen.append(best := max(worth, key=worth.__getitem__))
            for place in worth:
                between = sum(belief.causes[min(place, best) : max(place, best)]) if how == "live" else place != best
                worth[place] *= min(1.0, 0.6 + 2 * between)
        return [arms[place] for place in chosen]

    def _confirm(self, how: How, place: int, threshold: float) -> None:
        suspect = self.suspects[how][place]
        pair = [Arm(how, suspect["step"]), control_of(suspect)]
        fresh: list[Sample] = []
        for look in _LOOKS:
            fresh += self._take("confirm", pair * (look - len(fresh) // 2))
            treatment, control = fresh[::2], fresh[1::2]
            if p_greater(tally(treatment), tally(control)) <= threshold:
                mattered = how == "borrowed" or self._is_the_step_itself(suspect, treatment, control)
                ending: Literal["found", "drawn"] = "found" if mattered else "drawn"
                raise Over(Finding(ending, suspect["step"], how, tuple(treatment), tuple(control)))
            if self.belief(how).causes[place] < _WORTH_GOING_ON:
                break

    def _is_the_step_itself(self, suspect: Suspect, treatment: list[Sample], control: list[Sample]) -> bool:
        differences = {sample["differed"] for sample in treatment if sample["outcome"] == "passed"}
        if differences in ({None}, {"call"}) or not suspect["after_draw"]:
            return differences != {None}
        low = tally(control).plus(1, 2).rate / 2 + tally(control).rate / 2
        high = low + 0.5 * (tally(treatment).rate - low)
        odds = 1.0
        for _ in range(_LOOKS[-1] // 2):
            count = tally(self._take("confirm", [Arm("repeated", suspect["step"])] * 2))
            odds *= (high / low) ** count.passed * ((1 - high) / (1 - low)) ** count.failed
            if not 1 / _DECISIVE_ODDS < odds < _DECISIVE_ODDS:
                break
        return odds > 1
