"""Copies of the user's files that a sandbox may write to."""

import contextlib
import os
import shutil
from pathlib import Path

from runopsy_core.snapshots import small_folder_files


def is_small(path: Path, most_bytes: int) -> bool:
    with contextlib.suppress(OSError):
        files = small_folder_files(str(path)) if path.is_dir() and not path.is_symlink() else [str(path)]
        return files is not None and sum(os.lstat(file).st_size for file in files) <= most_bytes
    return False


def copy_entry(origin: Path, place: Path) -> None:
    if origin.is_dir() and not origin.is_symlink():
        with contextlib.suppress(shutil.Error):  # Sockets and pipes are not copied.
            shutil.copytree(origin, place, symlinks=True)
    else:
        shutil.copy2(origin, place, follow_symlinks=False)
