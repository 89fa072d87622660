"""What a model that judges an experiment's forks is likely to cost, and what it did cost."""

import threading
from collections.abc import Sequence
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run
from runopsy_replay.asking.models import api_access
from runopsy_replay.asking.opinions import likely_tokens
from runopsy_replay.comparing.checks import Judge, Judgement
from runopsy_replay.comparing.judge_checks import question_of
from runopsy_replay.planning.costs import Usage, price
from runopsy_replay.replaying.metering import Charge


def price_of_asking(folder: str, model: str, tokens: Sequence[int], *, is_needed: bool) -> float:
    """`model` may be empty, for the default of whichever key is found."""
    if not is_needed:
        return 0.0
    model = model or api_access(Path(folder), model, load_settings(folder).redactor()).model
    if (cost := price(model, Usage(tokens[0], tokens[1]))) is None:
        raise RunopsyError(f"No price is known for {model}, so --max-cost cannot be kept; use --max-tokens.")
    return cost


class MeteredJudge:
    """A judge that is asked only if its answer fits under the ceiling. Any other check costs nothing."""

    def __init__(self, judge: Judge, source: Run, *, counts_cost: bool) -> None:
        self._judge, self._question, self._counts_cost = judge, question_of(judge.check), counts_cost
        self._for_the_source = likely_tokens(source) if self._question else [0, 0]
        self._most: tuple[int, int] | None = None
        self._first_answer = threading.Lock()

    @property
    def usual(self) -> Charge:
        return self._charge(self._most or self._for_the_source)

    def __call__(self, run: Run, room: Charge) -> tuple[Judgement, Charge]:
        if self._question is None:
            return self._judge(run), Charge()
        # The first answer shows how far off the estimate is, so the others wait for it.
        with self._first_answer:
            if self._most is None:
                return self._ask(run, room)
        return self._ask(run, room)

    def _ask(self, run: Run, room: Charge) -> tuple[Judgement, Charge]:
        likely = likely_tokens(run)
        if self._most:
            likely = [self._most[0] + max(0, likely[0] - self._for_the_source[0]), self._most[1]]
        estimate = self._charge(likely)
        if estimate.tokens > room.tokens or estimate.cost > room.cost:
            return Judgement("ceiling", "the plan's ceiling left no room to ask the judge"), Charge()
        judgement = self._judge(run)
        if judgement.tokens and any(judgement.tokens):
            most = self._most or (0, 0)
            self._most = max(most[0], judgement.tokens[0]), max(most[1], judgement.tokens[1])
            return judgement, self._charge(judgement.tokens)
        was_cached = judgement.tokens is None and judgement.outcome != "check_error"
        return judgement, Charge() if was_cached else estimate

    def _charge(self, tokens: Sequence[int]) -> Charge:
        if self._question is None:
            return Charge()
        folder, model = self._judge.folder, self._question.model
        return Charge(sum(tokens), price_of_asking(folder, model, tokens, is_needed=self._counts_cost))
