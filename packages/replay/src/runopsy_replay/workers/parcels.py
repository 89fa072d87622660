"""What travels between a client and a worker, which share no disk."""

import io
import tarfile
from dataclasses import dataclass
from pathlib import Path

from runopsy_adapter.recording.beginning import ignore_patterns
from runopsy_core.errors import RunopsyError
from runopsy_core.files.exclusions import is_of_git
from runopsy_core.files.restore import apply_delta
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.files.snapshots import Manifest, Scanner
from runopsy_core.processes.running import run_process
from runopsy_core.settings import FILE_NAME, load_settings
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Store
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.routing.spec import ReplaySpec

MAX_CODE_BYTES = 256 << 20


@dataclass(repr=False)
class CodeParcel:
    """Today's files, by a checkpoint's rules: nothing ignored, no credential file, and secrets masked."""

    name: str
    manifest: Manifest
    contents: list[bytes]

    @classmethod
    def of(cls, root: Path, store: Store) -> "CodeParcel":
        settings = load_settings(root)
        with scratch_folder("code") as folder:
            blobs, ignore = Blobs(folder), [*ignore_patterns(settings), "*.repro", "*.recording"]
            scanner = Scanner(root, blobs, settings.redactor(), skip=store.path, ignore=ignore)
            scanner.scan()
            manifest = {
                path: entry for path, entry in scanner.manifest.items() if entry[0] != "u" and not is_of_git(path)
            }
            if settings.path:
                manifest[FILE_NAME] = ("f", 0o644, blobs.put(settings.path.read_bytes()))
            contents, size = [], 0
            for digest in {entry[2] for entry in manifest.values() if entry[0] in "fr"}:
                contents.append(blobs.get(digest))
                if (size := size + len(contents[-1])) > MAX_CODE_BYTES:
                    raise RunopsyError(f"{root} is over 256 MiB, too much to send; see `ignore` in [workspace].")
            return cls(blobs.put_json(manifest), manifest, contents)

    def unpack(self, home: Path) -> None:
        with scratch_folder("code") as folder:
            blobs = Blobs(folder)
            for content in self.contents:
                blobs.put(content)
            # The mark of a repository: searches for settings and for the program's root stop here.
            (home / ".git").mkdir(parents=True, exist_ok=True)
            apply_delta(home, self.manifest, blobs)


@dataclass(repr=False)
class ForkTask:
    session: str
    source: Bundle
    spec: ReplaySpec
    options: RunOptions
    permit: str | None = None
    """For a fork that may act: the scheduler's queue that holds its one permission to start."""


@dataclass(repr=False)
class Finished:
    fork: Bundle
    workspace: bytes | None


def pack_folder(folder: Path) -> bytes:
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        archive.add(folder, ".")
    return data.getvalue()


def unpack_folder(data: bytes, folder: Path) -> None:
    # The system's tar, because Python's keeps entries inside the folder only from 3.11.4 on.
    folder.mkdir(parents=True, exist_ok=True)
    ended = run_process(["tar", "-xf", "-", "--no-same-owner", "-C", str(folder)], stdin=data, capture_errors=True)
    if ended.exit_code:
        raise RunopsyError(f"A worker's files could not be unpacked ({ended.stderr.strip()}); run the job again.")
