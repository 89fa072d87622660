"""Which of a command's Python processes is recorded. The journal has one writer, and a fork one gate.

The first takes the run. If it ends without having called a model, a tool or a server, it was a wrapper's helper, and
the next takes its place.
"""

import os
import sys
from pathlib import Path

from runopsy_adapter.calls import Call, CallContext, Handler, PendingCall
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.writer import JOURNAL, OTHER_PROCESS
from runopsy_core.values.trees import Tree

NOTE = "launch"
AGENT_KINDS = ("model", "tool", "http")
_ATTACHED, _VACANT = "attached", "vacant"


def claim(folder: Path) -> bool:
    """Whether this is the first process to attach to the run."""
    try:
        (folder / _ATTACHED).touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


def journal_size(folder: Path) -> int:
    return (folder / JOURNAL).stat().st_size


def vacate(folder: Path, size: int, made_calls: bool) -> None:
    """Offer the run to a later process, as it was when its journal had this size."""
    (folder / f"{_VACANT}.new").write_text(f"{size} {int(made_calls)}")
    (folder / f"{_VACANT}.new").rename(folder / _VACANT)


def take_over(folder: Path) -> bool | None:
    """Whether the process that gave way had made calls; None if none has given way."""
    try:
        (folder / _VACANT).rename(folder / _ATTACHED)
    except FileNotFoundError:
        return None
    size, made_calls = map(int, (folder / _ATTACHED).read_text().split())
    os.truncate(folder / JOURNAL, size)
    return bool(made_calls)


class Bystander(Handler):
    """For a process that came second. Its calls are a gap, and if it is an agent it is stopped."""

    def __init__(self, folder: Path, redactor: Redactor) -> None:
        super().__init__()
        self._folder, self.redactor = folder, redactor

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        self.gap("it made a call")
        if call.kind in ("model", "tool"):
            program = os.path.basename(sys.argv[0])
            sys.stdout.flush()
            print(
                f"runopsy: {program} was stopped before it called {call.name}: a run is one Python process, and "
                "another has this one; put `runopsy record --` inside the wrapper, before the agent's own command.",
                file=sys.stderr,
                flush=True,
            )
            os._exit(2)
        return PendingCall(self, call, context.inside)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        os.close(os.open(self._folder / OTHER_PROCESS, os.O_CREAT, 0o600))

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        pass

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        pass

    def fault(self, error: Exception) -> None:
        pass
