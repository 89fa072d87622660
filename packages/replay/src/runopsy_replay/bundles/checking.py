"""A bundle whose failure is a wrong answer: a check says so, where no exception does.

The bundle keeps the check's command. That is a stranger's code unless this store sealed it, and then runs only
in the sandbox.
"""

import hmac
from pathlib import Path
from typing import NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.run.identity import fingerprint
from runopsy_core.store.runs import Run, Store
from runopsy_replay.bundles import constants
from runopsy_replay.bundles.bundle import ROOT, Bundle
from runopsy_replay.bundles.importing import import_bundle
from runopsy_replay.bundles.signature import recorded_signature
from runopsy_replay.comparing.checks import Judge, Judgement
from runopsy_replay.comparing.judge_checks import question_of


class Checker(NamedTuple):
    """Runs bundles' checks for one person."""

    store: Store
    folder: Path
    """Where the check's scripts, and a judge's key, are today."""
    given: str | None = None
    """The person's own command, which takes the place of a bundle's."""
    timeout: float | None = None

    def command_for(self, bundle: Bundle, home: Path) -> str | None:
        note = bundle.run.notes.get("check")
        return self.given or (note["command"].replace(ROOT, str(home)) if note else None)

    def is_trusted(self, bundle: Bundle) -> bool:
        command = bundle.run.notes.get("check", {}).get("command")
        if self.given or question_of(command):
            return True
        has_key = (self.store.path / "store.json").exists()
        return has_key and hmac.compare_digest(
            bundle.manifest.get("check_seal", "").encode(), self._seal(command).encode()
        )

    def _seal(self, command: str) -> str:
        return fingerprint(["check", command], self.store.key)

    def seal(self, bundle: Bundle) -> None:
        bundle.manifest["check_seal"] = self._seal(bundle.run.notes["check"]["command"])

    def judge(self, bundle: Bundle, home: Path, run: Run) -> Judgement:
        command, confined = self.command_for(bundle, home), not self.is_trusted(bundle)
        judge = Judge(command, str(self.folder), self.timeout, store=self.store, needs_scripts=True, confined=confined)
        return judge(run)

    def mark(self, bundle: Bundle, home: Path, recorded: Run | None = None) -> None:
        """Judge the recording by the given check, and make that the bundle's failure."""
        assert self.given is not None
        with scratch_folder("check") as scratch:
            run = recorded or import_bundle(constants.restored(bundle, home), Store(scratch / "store"), home)
            judgement = self.judge(bundle, home, run)
        if judgement.outcome == "check_error":
            raise RunopsyError(f"The check could not judge the recorded run: {judgement.detail.rstrip('.')}.")
        command = self.given.replace(f"{home}/", f"{ROOT}/")
        bundle.run.notes["check"] = {"command": command, "fails": judgement.outcome == "failed"}
        bundle.manifest["signature"] = recorded_signature(bundle.run)
