"""Whether the objects that a recorded call read would hold the same now, had the served tools' bodies run."""

from collections.abc import Iterable, Sequence

from runopsy_core.implicit import AlteredAttributes
from runopsy_core.model import Step
from runopsy_core.records import Alteration
from runopsy_core.store import Run


class ObjectState:
    """A cart that `add_item` fills is the same at `checkout` only if the very same calls came before."""

    def __init__(self, source: Run, later: Sequence[Run] = ()) -> None:
        self._altering = {
            run.id: [step for step in run.steps if _altered_by(step)] for run in (*source.lineage, *later)
        }
        self.altered = AlteredAttributes(step for steps in self._altering.values() for step in steps)
        self._served: dict[str, set[tuple[str, int]]] = {}
        self._performed: set[str] = set()

    def served(self, run: Run, step: Step) -> None:
        for attribute in _altered_by(step):
            self._served.setdefault(attribute, set()).add(run.root_of(step))

    def performed(self, altered: dict[str, Alteration]) -> None:
        self.altered.add(altered, 0)
        self._performed.update(altered)

    def may_differ(self, run: Run, step: Step) -> bool:
        earlier = [other for other in self._altering[run.id] if other.index < step.index]
        for attribute in self.altered.state_of(step):
            then = {run.root_of(other) for other in earlier if attribute in _altered_by(other)}
            if attribute in self._performed or then != self._served.get(attribute, set()):
                return True
        return False


def _altered_by(step: Step) -> Iterable[str]:
    return step.seen.get("altered", ()) if step.seen else ()
