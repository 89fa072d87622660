"""Runs in a cell, where /proc lists only the session's processes, and holds them to what the kernel does not add up."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import psutil

from runopsy_replay.drills.hosting import Limits, megabytes

_PAUSE_SECONDS = 0.25
_BYTES_PER_FILE = 1024
"""About what the kernel spends on an empty file, which the size of /tmp does not count."""


def watch(limits: Limits, tell: Callable[[str], None]) -> str:
    """Returns only if the session must end, with the reason."""
    told: set[str] = set()
    while True:
        time.sleep(_PAUSE_SECONDS)
        processes = [process for process in psutil.process_iter() if process.pid not in (1, os.getpid())]
        for name in _free_memory(processes, limits.memory):
            tell(f"This session may use {megabytes(limits.memory)} of memory, so {name!r} was killed.")
        space, reached = os.statvfs("/tmp"), set()
        if space.f_files - space.f_ffree > (most_files := limits.disk // _BYTES_PER_FILE):
            return f"it made more than {most_files:,} files"
        if not space.f_bavail:
            reached.add(f"This session's {megabytes(limits.disk)} of disk are full; remove some files.")
        if _most_tasks(processes) >= limits.processes:
            reached.add(f"This session may have {limits.processes} processes and threads; end some.")
        for notice in reached - told:
            tell(notice)
        told = reached


def _free_memory(processes: list[psutil.Process], limit: int) -> list[str]:
    """Kill the largest until the rest fit, and name them."""
    in_files = Counter(_measure(processes, _files_in_memory))
    if in_files.total() + sum(_measure(processes, lambda process: process.memory_info().rss).values()) <= limit:
        return []
    # Slower to read, but a page that several share counts once.
    sizes, killed = Counter(_measure(processes, _share_of_memory)) + in_files, []
    while sizes.total() > limit:
        largest = max(sizes, key=sizes.__getitem__)
        del sizes[largest]
        with contextlib.suppress(psutil.Error):
            name = largest.name()
            largest.kill()
            killed.append(name)
            _await_death(largest)
    return killed


def _await_death(process: psutil.Process) -> None:
    """Or its memory would be counted again, and another killed for it."""
    deadline = time.monotonic() + 1
    while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
        time.sleep(0.01)


def _share_of_memory(process: psutil.Process) -> int:
    try:
        memory = process.memory_full_info()
    except psutil.AccessDenied:
        return process.memory_info().rss
    return memory.pss + memory.swap


def _files_in_memory(process: psutil.Process) -> int:
    """Those of `memfd_create`, which are neither in /tmp nor part of the process."""
    sizes = {}
    for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            if os.readlink(descriptor).startswith("/memfd:"):
                file = descriptor.stat()
                sizes[file.st_ino] = file.st_blocks * 512
    return sum(sizes.values())


def _measure(processes: list[psutil.Process], measure: Callable[[psutil.Process], int]) -> dict[psutil.Process, int]:
    sizes = {}
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            sizes[process] = measure(process)
    return sizes


def _most_tasks(processes: list[psutil.Process]) -> int:
    """In any one sandbox."""
    tasks: Counter[str] = Counter()
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            tasks[os.readlink(f"/proc/{process.pid}/ns/pid")] += process.num_threads()
    return max(tasks.values(), default=0)
