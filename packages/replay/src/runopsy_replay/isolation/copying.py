"""Copies of the user's files that a sandbox may write to."""

import contextlib
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from runopsy_core.files.snapshots import small_folder_files


def fits_in(path: Path, most_bytes: int) -> bool:
    files = small_folder_files(str(path)) if path.is_dir() and not path.is_symlink() else [str(path)]
    return files is not None and sum(os.lstat(file).st_size for file in files) <= most_bytes


def is_small(path: Path, most_bytes: int) -> bool:
    """False too for what cannot be measured."""
    with contextlib.suppress(OSError):
        return fits_in(path, most_bytes)
    return False


def copy_entry(origin: Path, place: Path, left_out: Collection[str] = ()) -> None:
    if origin.is_dir() and not origin.is_symlink():
        with contextlib.suppress(shutil.Error):  # Sockets and pipes are not copied.
            shutil.copytree(origin, place, symlinks=True, dirs_exist_ok=True, ignore=shutil.ignore_patterns(*left_out))
    else:
        shutil.copy2(origin, place, follow_symlinks=False)


def imitate_layer(
    folder: Path, copy: Path, is_copied: Callable[[Path], bool], opened: Collection[Path] = ()
) -> Iterator[Path]:
    """Fill `copy` so that it can stand in for `folder`. Yields the entries that it lacks, which are to be lent.

    A folder in `opened` is itself imitated, so that it takes new entries however large it is.
    """
    for entry in folder.iterdir():
        place = copy / entry.name
        if entry.is_symlink():
            place.symlink_to(os.path.realpath(entry))
        elif entry in opened and entry.is_dir() and os.access(entry, os.R_OK):
            place.mkdir()
            yield from imitate_layer(entry, place, is_copied, opened)
        elif is_copied(entry):
            with contextlib.suppress(OSError):
                copy_entry(entry, place)
        else:
            yield entry
