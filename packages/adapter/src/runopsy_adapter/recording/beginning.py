"""A run's header and first checkpoint. `runopsy record` writes them too, and so they need no recorder."""

import contextlib
import os
import sys
from pathlib import Path

from runopsy_adapter import calls
from runopsy_adapter.frameworks.sources import todays_sources
from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.files.databases import open_databases
from runopsy_core.files.snapshots import Scanner, write_delta
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.settings import Settings
from runopsy_core.store.blobs import Blobs, content_digest
from runopsy_core.store.layout import Layout
from runopsy_core.store.writer import UNWRITTEN, RunWriter
from runopsy_core.values.trees import Tree


def ignore_patterns(settings: Settings) -> list[str]:
    return settings.strings("workspace", "ignore", ("ignore",))


def index_path(store: Layout, root: Path) -> Path:
    return store.path / "cache" / content_digest(os.fsencode(root))


def workspace_root(folder: str | os.PathLike[str]) -> Path:
    root = Path(os.path.realpath(folder))
    if not root.is_dir():
        raise RunopsyError(f"The workspace {folder} is not a folder; create it, or name another.")
    return root


def first_checkpoint(store: Layout, writer: RunWriter, root: Path, settings: Settings) -> tuple[Scanner, str]:
    """Snapshot the workspace into the objects that runs share. Returns the scanner and the snapshot's digest."""
    shared = Blobs(store.path / "objects")
    scanner = Scanner(root, shared, writer.redactor, skip=store.path, ignore=ignore_patterns(settings))
    scanner.databases.update(filter(None, map(scanner.relative, open_databases())))
    with calls.unrecorded(), store.lock():
        scanner.load_index(index_path(store, root))
        known = dict(scanner.index)
        scanner.scan()
        ref = write_delta(shared, scanner.manifest, scanner.times)
        writer.write({"t": "files", "when": "start", "i": 0, "ref": ref})
        if scanner.index != known:
            scanner.save_index(index_path(store, root))
    return scanner, ref


def begin_run(
    store: Layout,
    kind: str,
    settings: Settings,
    *,
    title: str,
    entry: Tree,
    workspace: str | os.PathLike[str] | None,
    checkpoints: str,
    hashes_only: bool,
    gateway: bool = False,
    redactor: Redactor | None = None,
) -> tuple[RunWriter, Scanner | None, str | None]:
    """Write a run's header and first checkpoint. Returns the writer, the scanner and the checkpoint's digest."""
    todays_sources(settings)  # A setting that is wrong stops the run before it begins.
    # File contents are payloads too, so a hashes-only run keeps no checkpoint.
    root: Path | None = None if workspace is None or hashes_only else workspace_root(workspace)
    writer = store.create_run(
        kind,
        redactor or settings.redactor(),
        title=title,
        entry=entry,
        hashes_only=hashes_only,
        workspace=root and str(root),
        checkpoints=checkpoints,
        gateway=gateway,
    )
    if root is not None:
        try:
            return writer, *first_checkpoint(store, writer, root, settings)
        except (OSError, RunopsyError) as error:
            cause = describe_os_error(error) if isinstance(error, OSError) else str(error).rstrip(".")
            report_fault(writer, RunopsyError(f"no checkpoint was taken: {cause}"), loses_calls=False)
    return writer, None, None


def report_fault(writer: RunWriter, error: Exception, *, loses_calls: bool = True) -> None:
    """Warn, and leave a gap."""
    cause = writer.redactor.text(f"{type(error).__name__}: {error}")
    print(f"runopsy: recording of run {writer.id} has a gap ({cause}).", file=sys.stderr)
    try:
        writer.gap(f"recording failed ({cause})", cause="lost_calls" if loses_calls else None)
    except OSError:
        with contextlib.suppress(OSError):
            (writer.folder / UNWRITTEN).touch()
