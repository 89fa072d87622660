"""What a person asks of an experiment or a search."""

from typing import Annotated

from runopsy_replay.operations.requests import Checked, Count, HarmlessRules, Option, RunField
from runopsy_replay.text import typed

_EXPERIMENT = "an experiment (held calls are stubbed, and no outside effect is performed)"


class Judged(Checked):
    max_tokens: Annotated[Count | None, Option("the ceiling of tokens for all forks together", "N", typed.count)] = None
    max_cost: Annotated[float | None, Option("the ceiling in US dollars", "USD", typed.money)] = None


class Sampling(Judged):
    samples: Annotated[
        Count | None, Option("plan this many forks with the change, and as many without", "N", typed.count, _EXPERIMENT)
    ] = None
    stop_early: Annotated[bool, Option("stop once the rest cannot alter the verdict", group=_EXPERIMENT)] = False


class BlameRequest(Judged, HarmlessRules):
    run: RunField
    good: Annotated[str | None, Option("a run that passed, to borrow results from", "RUN")] = None
    max_forks: Annotated[Count | None, Option("the ceiling of forks (default: about 200)", "N", typed.count)] = None
    deterministic: Annotated[bool, Option("assume that forks repeat, and just bisect")] = False
    guess: Annotated[str | None, Option("ask this model first which step it suspects", "MODEL")] = None
