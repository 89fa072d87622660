"""A failed run or a bundle as the repro: it is replayed, offline, against each commit's code."""

import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Run, Store
from runopsy_core.values.trees import error_text
from runopsy_replay.fix.outputs import readable
from runopsy_replay.fix.request import FixRequest, Repro

if TYPE_CHECKING:
    from runopsy_replay.bundles.bundle import Bundle

_OUTCOMES = {"reproduced": "failed", "passed": "passed"}
"""Another failure, or leaving the recording before its end, says nothing about this bug."""


def is_bundle(name: str) -> bool:
    if not os.path.isfile(name):
        return False
    from runopsy_replay.bundles import archive

    return archive.is_bundle(Path(name))


def run_report(run: Run) -> str:
    """What went wrong, in the words that a model is later given."""
    if run.status != "failed":
        raise RunopsyError(f"Run {run.id} is {run.status}, not failed; name a failed run, or add --repro-cmd CMD.")
    cause = error_text(run.error) if run.error else f"exit {run.ending.get('exit_code')}"
    return f"The run of {run.header.title} failed with {cause}"


class RecordedFailure:
    def __init__(self, repro: Repro, store: Store) -> None:
        from runopsy_replay.bundles import building, openings

        self._repro, self._store, self._marking = repro, store, threading.Lock()
        self._is_marked = not repro.check
        if repro.run:
            self.bundle = building.from_run(store.load(repro.run))
        else:
            self.bundle = openings.open_bundle(Path(repro.bundle), store, "fix")

    def fails_alike(self, variation: "Bundle", worktree: Path, request: FixRequest) -> bool:
        from runopsy_replay.bundles import checkout, reproducing

        home, isolation = checkout.find_home(self.bundle, worktree), "sandbox" if request.sandboxed else "guard"
        store, timeout = Store(worktree.parent / "store"), request.config.repro_timeout
        try:
            with reproducing.Reproducer(home, store, isolation, timeout) as reproducer:
                return reproducer.replay(variation).verdict == "reproduced"
        except RunopsyError:  # Such as rows that no longer load.
            return False

    def reproduce(self, worktree: Path, request: FixRequest, *, patched: bool) -> tuple[str, str, str]:
        """The outcome, the reason, and what the program printed."""
        from runopsy_replay.bundles import checkout, reproducing
        from runopsy_replay.bundles.checking import Checker

        here = Path(request.root, self._repro.folder)
        checker = Checker(self._store, here, self._repro.check or None, request.config.repro_timeout)
        with self._marking:
            if not self._is_marked:
                recorded = self._store.load(self._repro.run) if self._repro.run else None
                checker.mark(self.bundle, checkout.find_home(self.bundle, here), recorded)
                if not self.bundle.manifest["signature"]:
                    raise RunopsyError("The recording passes the check, so it shows no bug; give one that fails on it.")
                self._is_marked = True
        try:
            found = reproducing.reproduce(
                self.bundle,
                checkout.find_home(self.bundle, worktree),
                store=Store(worktree.parent / "store"),
                isolation="sandbox" if request.sandboxed else "guard",
                timeout=request.config.repro_timeout,
                checker=checker,
            )
        except RunopsyError as problem:
            return "untestable", str(problem), ""
        output = readable(found.errors).replace(f"{worktree}/", "")
        has_crashed = "check" not in self.bundle.run.notes
        if has_crashed and found.verdict == "incomplete" and found.went_past_the_failure:
            return "passed", "it goes on past the place where the recording failed", output
        if found.fell_short:  # An older commit may lack the failing code. A patch may not go around it.
            return "failed" if patched else "passed", found.reason, output
        return _OUTCOMES.get(found.verdict, "untestable"), f"{found.verdict}: {found.reason}", output
