"""An effect, with the reason for believing it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from runopsy_adapter.tools import EFFECTS


@dataclass(frozen=True, slots=True)
class Verdict:
    effect: str
    """`read`, `write`, `external`, `destructive` or `unknown`."""
    reason: str
    source: str = "name"
    """`policy`, `declared`, `annotation`, `observed`, `command`, `protocol` or `name`."""
    confinable: bool = False
    """A shell command that needs nothing beyond the workspace to mean what it meant."""

    @property
    def said(self) -> str:
        return f"{self.effect} ({self.reason})"


def severity(effect: str) -> int:
    return EFFECTS.index(effect)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """The part that decides. One that reaches outside outranks one that only deletes files."""
    parts = list(verdicts)
    outside = [part for part in parts if not part.confinable]
    chosen = max(outside or parts, key=lambda part: severity(part.effect))
    return replace(chosen, effect=max((part.effect for part in parts), key=severity))
