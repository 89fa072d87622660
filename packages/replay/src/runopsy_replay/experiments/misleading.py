"""A bad result that a model falls for only some of the time.

The pass rate then drops twice: at the result, and again at the reply. A belief allows one drop, and tends to put it at
the reply, though the result is what the user has to mend.
"""

from collections.abc import Callable
from typing import Literal

from runopsy_replay.experiments.search import Sample, Suspect, tally
from runopsy_replay.experiments.statistics import p_greater

Suspicion = Literal["untested", "under test", "cleared"]
_CLEAR_DROP = 0.25
_BARS: dict[Suspicion, tuple[float, float]] = {
    "untested": (_CLEAR_DROP, 0.25),
    "under test": (0.1, 1),
    "cleared": (_CLEAR_DROP, 0.03),
}
"""The least drop in the pass rate, and the greatest p-value, that point at a result. They only steer the search, and
they differ so that a few lucky forks do not turn it back and forth.
"""
_PAST_LUCK = 10
"""With this many forks that keep the result, a small drop no longer holds the search there."""
_TRIES = 5

ForksAt = Callable[[int], list[Sample]]


def _answers_anew(forks: list[Sample]) -> bool:
    """Whether the same call gave another result, in each fork so far."""
    return all(fork["differed"] == "result" for fork in forks if tally([fork]).total)


def misleader_of(reply: Suspect, forks_at: ForksAt, standing: dict[int, Suspicion]) -> int | None:
    """The step whose recorded result seems to have made this reply go wrong so often."""
    for step in reply.get("heard", ()):
        if not (forks := forks_at(step)):
            continue
        anew = tally(forks)
        kept = tally([fork for later in range(step + 1, reply["step"] + 1) for fork in forks_at(later)])
        least_drop, most_p = _BARS[standing.get(step, "untested")]
        if kept.total >= _PAST_LUCK:
            least_drop = _CLEAR_DROP
        is_better = anew.total and kept.total and anew.rate - kept.rate >= least_drop
        if is_better and _answers_anew(forks) and p_greater(anew, kept) <= most_p:
            return step
    return None


def next_to_try(reply: Suspect, forks_at: ForksAt) -> int | None:
    """Where to fork before this reply is confirmed. One fork clears a result that is still the same."""
    own = forks_at(reply["step"])
    for step in reversed(reply.get("heard", ())):
        forks = forks_at(step)
        if not _answers_anew(forks) or tally(forks).failed > 2:
            continue
        if forks and len(own) <= len(forks) and len(own) < _TRIES:
            return reply["step"]
        if len(forks) < (_TRIES if tally(own).failed else 1):
            return step
    return None
