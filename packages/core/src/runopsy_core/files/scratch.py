"""Folders to work in, named by their owner so that what a killed run left can be found."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from runopsy_core import disk
from runopsy_core.store.layout import SCRATCH


def make_scratch(owner: str) -> Path:
    return Path(os.path.realpath(tempfile.mkdtemp(prefix=f"runopsy-{owner}-", dir=SCRATCH)))


@contextlib.contextmanager
def scratch_folder(owner: str) -> Iterator[Path]:
    folder = make_scratch(owner)
    try:
        yield folder
    finally:
        disk.remove_tree(folder)


def scratch_of(owner: str) -> Iterator[Path]:
    return SCRATCH.glob(f"runopsy-{owner}-*")
