"""Opens a fork's copy of the workspace for its replayer, in whichever process that runs."""

from pathlib import Path

from runopsy_adapter import boot
from runopsy_adapter.recording.beginning import ignore_patterns
from runopsy_adapter.recording.workspace import WorkspaceTracker
from runopsy_core.files.snapshots import Scanner, read_delta
from runopsy_core.settings import Settings
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_replay.forks.protocol import ChildConfig
from runopsy_replay.replaying import todays_code
from runopsy_replay.replaying.file_tape import FileTape


def open_tape(
    config: ChildConfig, source: Run, writer: RunWriter, settings: Settings, root: Path | None = None
) -> FileTape | None:
    """`root` is where our process sees the copy, if the program runs in another."""
    if config.workspace is None or config.start is None:
        return None
    scratch, blobs = Path(config.scratch), Blobs(writer.folder / "objects", *source.blobs.folders)
    scanner = Scanner(
        root or Path(config.workspace), None, writer.redactor, skip=scratch / "store", ignore=ignore_patterns(settings)
    )
    scanner.lent.update(config.lent)
    every_step = source.header.checkpoints == "steps"
    tracker = WorkspaceTracker.resume(scanner, writer, read_delta(blobs, config.start), scratch / "index", every_step)
    if boot.this_launch:
        tracker.checkpoint("between", 1)  # What the wrapper wrote is no step's work.
    if root is None and (scratch / "code").is_dir():
        todays_code.swap_on_import(scratch / "code", tracker, blobs)
    return FileTape(source, tracker, blobs, scratch / "later")
