"""The search that weighs each fork by its tokens, and learns from what its steps did as well as from how it ended."""

from collections import Counter

from runopsy_replay.experiments.alibis import Conduct, conduct, explained, suspicion
from runopsy_replay.experiments.beliefs import Belief
from runopsy_replay.experiments.confirmation import LOOKS, THRESHOLDS, Confirmation
from runopsy_replay.experiments.misleading import Suspicion, misleader_of, next_to_try
from runopsy_replay.experiments.search import Arm, Draw, Finding, How, Over, Sample, Search, Suspect, tally
from runopsy_replay.experiments.statistics import Count

_WORTH_CONFIRMING = 0.7
_WORTH_GOING_ON = 0.15
_WORTH_NAMING = 0.98
"""Beside the test, all the forks together must point at the step this strongly."""
_TRY_BORROWING, _GIVE_UP = 0.4, 0.96
_OVERHEAD = 0.1
"""What any fork costs in time, where running the whole agent again costs 1."""
_LEAST_WORTH = 0.2
"""However cheap a fork is, it must tell this share of what the most telling one would."""
_WEAK = 0.35
"""A suspect whose forks pass less often than this may only be a second chance, after the real cause."""
_MIDDLING = 0.6
"""If running again helps no more often than this, a bad result may be misleading the model."""
_ENOUGH_TRIES, _MOST_FORKS_TO_BEAR_OUT = 8, 24
_HIDDEN = {True: 0.7, False: 0.02}
"""The weight of a cause just before a step that no step shows, by whether the program drew a random value there."""
_DECISIVE_ODDS, _LEAST_WITH_DRAWS_KEPT = 100, 7


class ThriftySearch(Search):
    """It forks one step at a time, since each outcome makes the next choice better. Only confirmations run wide."""

    def __init__(self, suspects: dict[How, list[Suspect]], draw: Draw, width: int) -> None:
        super().__init__(suspects, draw, width)
        self._thresholds = list(THRESHOLDS)
        self._standing: dict[int, Suspicion] = {}

    @property
    def _first_step(self) -> int:
        """A fork here runs every suspect again."""
        return self.suspects["live"][0]["step"]

    def _seek(self) -> None:
        if self.suspects.keys() == {"live", "borrowed"}:
            # The first question is whether running again helps at all, and a fork from the start answers it best.
            from_start = [Arm("live", self._first_step)] * 2
            if tally(self._take("search", from_start)).passed == 1:
                self._take("search", from_start)
        while how := self._way_on():
            belief = self.belief(how)
            if how == "borrowed" and self._may_pass_unaided():
                self._take("search", [Arm("live", self._first_step)])
            elif not self._is_worth_confirming(how, belief):
                self._take("search", [self._best_bargain(how, belief)])
            elif step := next_to_try(self.suspects[how][belief.leader], self._live_forks):
                self._take("search", [Arm("live", step)])
            else:
                self._note(how, belief.leader, "under test")
                self._confirm(how, belief.leader)
                self._note(how, belief.leader, "cleared")
            if how == "live" and belief.causes[belief.leader] > 0.5:
                self._end_if_decided_before(belief.leader)

    def _note(self, how: How, place: int, standing: Suspicion) -> None:
        if how == "live":
            self._standing[self.suspects[how][place]["step"]] = standing
            self._beliefs.clear()

    def _way_on(self) -> How | None:
        """Borrowing waits while running again may help, for a result from after the cause often repairs a run too."""
        turns: tuple[tuple[How, float], ...] = (("live", _TRY_BORROWING), ("borrowed", _GIVE_UP), ("live", _GIVE_UP))
        if "live" in self.suspects:
            from_start = tally(self._live_forks(self._first_step))
            if from_start.total >= 4 and from_start.rate <= _MIDDLING:
                turns = turns[1:]
        return next((how for how, enough in turns if how in self.suspects and self.belief(how).no_cause < enough), None)

    def _may_pass_unaided(self) -> bool:
        """A fork that borrows also runs the later steps again. If several such pass, that may be what helps."""
        repairs = {it["at"] for it in self.samples if (it["arm"], it["outcome"]) == ("borrowed", "passed")}
        if "live" not in self.suspects:
            return False
        return len(self._live_forks(self._first_step)) < min(2 * len(repairs), 8)

    def _weights(self, how: How) -> list[float]:
        suspects = self.suspects[how]
        seen = conduct(suspects, self.samples)
        if how == "borrowed":
            # The good run is like a fork that passed with the step changed, which a steady step seldom does by chance.
            with_good = (Conduct(Count(0, it.unchanged.total), Count(1, it.changed.total)) for it in seen)
            return [it["weight"] * suspicion(shown) for it, shown in zip(suspects, with_good, strict=True)]
        own = list(map(suspicion, seen))
        return [
            suspect["weight"] * (shown + _HIDDEN[suspect["after_draw"]]) * echoes
            for suspect, shown, echoes in zip(suspects, own, explained(own), strict=True)
        ]

    def _weigh(self, how: How) -> Belief:
        belief = super()._weigh(how)
        places = {suspect["step"]: place for place, suspect in enumerate(self.suspects[how])}
        for place, suspect in enumerate(self.suspects[how]):
            if "heard" in suspect and (step := misleader_of(suspect, self._live_forks, self._standing)):
                belief.causes[places[step]] += belief.causes[place]
                belief.causes[place] = 0.0
        return belief

    def _hidden_share(self, suspect: Suspect) -> float:
        """If the run is decided where this step stands, how likely it is that something just before it decides."""
        hidden = _HIDDEN[suspect["after_draw"]]
        return hidden / (hidden + suspicion(conduct([suspect], self.samples)[0]))

    def _own_chance(self, how: How, belief: Belief, place: int) -> float:
        """A step that does not change when its forks pass is not worth a confirmation, wherever it stands."""
        if how == "live" and (hidden := self._hidden_share(self.suspects[how][place])) > 0.5:
            return belief.causes[place] * (1 - hidden)
        return belief.causes[place]

    def _is_worth_confirming(self, how: How, belief: Belief) -> bool:
        # After so many tries it is the controls that are lacking, and a confirmation brings those.
        tries = tally(self._forks(how, self.suspects[how][belief.leader]["step"]))
        if how == "borrowed" and tries.total >= _ENOUGH_TRIES and tries.rate >= _WEAK:
            return True
        return self._own_chance(how, belief, belief.leader) >= _WORTH_CONFIRMING

    def _best_bargain(self, how: How, belief: Belief) -> Arm:
        """The fork that tells most for its tokens."""
        arms, worths = self._arms(how), self._usable(how, belief.worth)
        if how == "borrowed":
            # A second try mostly repeats the first, and the confirmation will make more.
            tries = Counter(Arm(sample["arm"], sample["at"]) for sample in self.samples)
            worths = {place: worth / (1 + tries[arms[place]]) for place, worth in worths.items()}
        tokens = [*(suspect.get("tokens", 0) for suspect in self.suspects[how]), 0]
        dearest, least = max(tokens) or 1, _LEAST_WORTH * max(worths.values())
        telling = (place for place, worth in worths.items() if worth >= least)
        return arms[max(telling, key=lambda place: worths[place] / (_OVERHEAD + tokens[place] / dearest))]

    def _confirm(self, how: How, place: int) -> None:
        """Returns only if the suspect is cleared."""
        suspect = self.suspects[how][place]
        if not self._thresholds:
            raise Over(Finding("unconfirmed"))
        test, threshold = Confirmation(how, suspect), self._thresholds.pop(0)
        for look in LOOKS:
            while arms := test.wanted(look, max(2, self._width)):
                for sample in self._take("confirm", arms):
                    test.add(sample)
                if how == "live":
                    self._look_earlier_if_weak(suspect)
                if self._own_chance(how, self.belief(how), place) < _WORTH_GOING_ON:
                    return
                if how == "live":
                    self._end_if_decided_before(place)
            if test.p_value(look) <= threshold.at(look):
                if how == "live":
                    if not self._is_borne_out(place):
                        return
                    self._borrow_earlier_if_weak(suspect)
                raise Over(Finding("found", suspect["step"], how, *map(tuple, test.arms(look))))

    def _is_borne_out(self, place: int) -> bool:
        """The test says that the step matters. Forks elsewhere must show that no other step matters more."""
        while step := next_to_try(self.suspects["live"][place], self._live_forks):
            self._take("search", [Arm("live", step)])
        for _ in range(_MOST_FORKS_TO_BEAR_OUT):
            belief = self.belief("live")
            if not _WORTH_GOING_ON <= belief.causes[place] < _WORTH_NAMING:
                break
            self._take("search", [self._best_bargain("live", belief)])
        return self.belief("live").causes[place] >= _WORTH_CONFIRMING

    def _forks(self, how: str, step: int) -> list[Sample]:
        return [sample for sample in self.samples if (sample["arm"], sample["at"]) == (how, step)]

    def _live_forks(self, step: int) -> list[Sample]:
        return self._forks("live", step)

    def _look_earlier_if_weak(self, suspect: Suspect) -> None:
        """The search comes from the cheap end, so it may not have seen how much better the earlier forks do."""
        own, first = tally(self._live_forks(suspect["step"])), self._first_step
        earlier = [sample for sample in self.samples if sample["at"] < suspect["step"]]
        if own.total >= 4 and own.rate < _WEAK and len(earlier) < 8 and len(self._live_forks(first)) < 3:
            self._take("search", [Arm("live", first)] * 3)

    def _borrow_earlier_if_weak(self, suspect: Suspect) -> None:
        """A model that goes wrong more often than not may be reading a bad result, which the good run can replace."""
        if tally(self._live_forks(suspect["step"])).rate > _MIDDLING:
            return
        loans = list(enumerate(self.suspects.get("borrowed", ())))
        fresh = [(place, it["step"]) for place, it in loans if it["step"] < suspect["step"] and "mediates" in it]
        for place, step in reversed(fresh[-3:]):
            if self._thresholds and tally(self._take("search", [Arm("borrowed", step)] * 3)).passed >= 2:
                self._confirm("borrowed", place)

    def _end_if_decided_before(self, place: int) -> None:
        """A fork at a step also redraws the random values just before it, and those may be what mattered."""
        suspect = self.suspects["live"][place]
        passes = [it["differed"] for it in self._live_forks(suspect["step"]) if it["outcome"] == "passed"]
        if len(passes) < 2 or 2 * passes.count("call") >= len(passes):
            return  # A draw that changes the call is the step's own choice.
        chance = self.belief("live").causes[place] * self._hidden_share(suspect)
        odds = (1 - chance) / max(chance, 1e-9)
        if suspect["after_draw"]:
            odds = self._odds_with_draws_kept(suspect["step"], odds)
        if odds < 1 / _DECISIVE_ODDS:
            raise Over(Finding("drawn", suspect["step"], "live"))

    def _odds_with_draws_kept(self, step: int, before: float) -> float:
        """Wald's sequential test of whether forks at the step pass without new draws."""
        later = tally([sample for sample in self.samples if sample["at"] > step or sample["arm"] == "kept"])
        low = min(later.plus(1, 10).rate, 0.4)
        # The step became a suspect because its forks passed often, so their rate is probably above the true one.
        high = max(2 * low, _WEAK, 0.8 * tally(self._live_forks(step)).rate)
        while True:
            count = tally(forks := self._forks("repeated", step))
            odds = before * (high / low) ** count.passed * ((1 - high) / (1 - low)) ** count.failed
            is_drawn = odds <= 1 / _DECISIVE_ODDS and len(forks) >= _LEAST_WITH_DRAWS_KEPT * (1 + count.passed)
            if is_drawn or odds >= _DECISIVE_ODDS or len(forks) >= LOOKS[-1]:
                return odds
            self._take("confirm", [Arm("repeated", step)])
