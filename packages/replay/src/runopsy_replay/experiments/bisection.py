"""The search for a user who knows that forks repeat: each is believed at once, and nothing is confirmed."""

from bisect import bisect_left

from runopsy_replay.experiments.search import UNUSABLE_AFTER, Arm, Finding, Over, Search, control_of, tally


class Bisection(Search):
    def _seek(self) -> None:
        live = self.suspects.get("live", [])
        lost = bisect_left(live, True, key=lambda suspect: not self._passes(Arm("live", suspect["step"])))
        if lost:
            # If every fork passed, the last step may be the cause, or the failure may not come again at all.
            if lost < len(live) or not self._passes(control_of(live[-1])):
                raise Over(Finding("found", live[lost - 1]["step"], "live"))
            return
        for suspect in self.suspects.get("borrowed", []):
            if self._passes(Arm("borrowed", suspect["step"])):
                raise Over(Finding("found", suspect["step"], "borrowed"))

    def _passes(self, arm: Arm) -> bool:
        for _ in range(UNUSABLE_AFTER):
            if (count := tally(self._take("bisect", [arm]))).total:
                return bool(count.passed)
        raise Over(Finding("unusable"))
