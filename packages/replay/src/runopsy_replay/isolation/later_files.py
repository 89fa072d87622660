"""Finds what a run added to a folder that no checkpoint holds, such as a package in `.venv`, by each entry's birth."""

import contextlib
import ctypes
import os
import struct
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from runopsy_core.files.exclusions import CACHES
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run

_MOST_FOLDERS = 2000
_CLOCK_TICK = 0.01
"""A file's times lag the clock by up to this much."""
_AT_FDCWD, _NO_FOLLOW, _STATX_BTIME, _BTIME_OFFSET = -100, 0x100, 0x800, 80


def born(path: Path) -> float:
    """0 where the file system does not say."""
    if sys.platform == "darwin":
        return path.lstat().st_birthtime
    found = ctypes.create_string_buffer(256)
    if ctypes.CDLL(None).statx(_AT_FDCWD, os.fsencode(path), _NO_FOLLOW, _STATX_BTIME, found):
        return 0
    seconds, nanoseconds = struct.unpack_from("qI", found, _BTIME_OFFSET)
    return float(seconds + nanoseconds / 1e9) if struct.unpack_from("I", found)[0] & _STATX_BTIME else 0


def made_by_run(run: Run, folder: Path) -> Iterator[tuple[Path, float]]:
    """Each outermost entry that came to be while `run` was recorded, and how many seconds into it."""
    started, ended = run.header.started, run.ending.get("ended", 0)
    waiting = deque([folder] if folder.is_dir() and not folder.is_symlink() else [])
    for _ in range(_MOST_FOLDERS):
        if not waiting:
            return
        with contextlib.suppress(OSError), os.scandir(here := waiting.popleft()) as listing:
            has_changed = here.stat().st_mtime >= started
            for entry in (it for it in listing if it.name not in CACHES):
                if has_changed and started <= (birth := born(Path(entry))) <= ended:
                    yield Path(entry), birth - started
                elif entry.is_dir(follow_symlinks=False) and not _is_package(Path(entry)):
                    waiting.append(Path(entry))


def _is_package(folder: Path) -> bool:
    """It is installed as a whole, so we need not look inside."""
    return folder.parent.name == "site-packages" or (folder / "package.json").exists()


def _span(run: Run, step: Step) -> tuple[float, float]:
    """In seconds. A tool that is seen on the wire began with the reply that asked for it."""
    asker = run.by_index.get(step.after) if step.is_wire else None
    return ((asker and asker.ended) or step.began) / 1e6, (step.ended or 0) / 1e6


def not_yet_there(source: Run, at: int | None, folder: Path) -> list[Path]:
    """What the run added, unless a tool or a command before the fork step did: the fork may not make that again."""
    recorded, last = source.lineage[-1], at or sys.maxsize
    origins = (source.root_of(step) for step in source.steps if step.index < last)
    served = [recorded.by_index[index] for run, index in origins if run == recorded.id]
    working = [_span(recorded, step) for step in served if step.kind in ("tool", "process")]
    # A step's times count from the recorder's start, which comes after the header.
    lag = recorded.notes.get("clock_origin", recorded.header.started) - recorded.header.started
    return [
        path
        for path, second in made_by_run(recorded, folder)
        if not any(began - _CLOCK_TICK <= second - lag <= ended for began, ended in working)
    ]
