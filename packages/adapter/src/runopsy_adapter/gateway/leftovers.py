"""What a coding agent's commands left that no checkpoint holds. A fork need not run those that left nothing."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable
from typing import TypedDict

import psutil

from runopsy_adapter.home_paths import home_folder
from runopsy_core.files.exclusions import CACHES
from runopsy_core.files.snapshots import Delta, Manifest, Scanner

WORTH_SKIPPING_SECONDS = 0.25
_MOST_ENTRIES = 5000
_CLOCK_TICK = 0.005
_HOME_CACHES = (".cache", ".npm", "Library")


class Left(TypedDict):
    """What there was when the model was told of a turn's tools. A process is known by the turn that started it."""

    files: bool
    """Whether the turn may have changed a file that is not kept whole, or one at the top of the home folder."""
    running: list[int]
    ended: list[int]
    serving: bool
    """Whether one of the processes listens, so that any command may have changed what it holds."""


def note_of(step: int) -> str:
    """`step` is the last of the turn's tools."""
    return f"left:{step}"


class Leftovers:
    def __init__(self, token: str, passed_over: Iterable[str]) -> None:
        """`passed_over` are paths that change with every turn, such as the agent's own."""
        self._token, self._passed_over = token, list(passed_over)
        self._known, self._since = set(psutil.pids()), time.time()
        self._running: dict[psutil.Process, int] = {}

    def start_afresh(self) -> None:
        """No tool is at work, so whatever has started is the agent's own."""
        self._known, self._since = set(psutil.pids()), time.time()

    def after(self, step: int, scanner: Scanner, delta: Delta, before: Manifest) -> Left:
        known, since = self._known, self._since - _CLOCK_TICK
        self.start_afresh()
        new = [process for pid in self._known - known if (process := self._of_the_run(pid))]
        if new:
            time.sleep(0.05)  # An agent runs brief helpers of its own, such as `git status`.
        ended = {turn for process, turn in self._running.items() if not _is_alive(process)}
        self._running = {it: turn for it, turn in (self._running | dict.fromkeys(new, step)).items() if _is_alive(it)}
        entries = (entry for path in delta for entry in (delta[path], before.get(path)))
        unkept = (f"{scanner.root}/{path}" for path, entry in scanner.manifest.items() if entry[0] == "u")
        files = (
            (self._since - since < WORTH_SKIPPING_SECONDS and not (self._running or ended))  # Then we do not look.
            or any(entry and entry[0] in "ur" for entry in entries)
            or self._has_home_changed(since)
            or any(_has_changed(path, since) for path in unkept)
        )
        serving = any(map(_listens, self._running))
        return Left(files=files, running=sorted(set(self._running.values())), ended=sorted(ended), serving=serving)

    def _of_the_run(self, pid: int) -> psutil.Process | None:
        """It may have left our tree of processes, or have cleared its variables, but seldom both."""
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if self._token in process.environ().get("RUNOPSY_GATEWAY", "") or psutil.Process() in process.parents():
                return process
        return None

    def _has_home_changed(self, since: float) -> bool:
        with contextlib.suppress(OSError), os.scandir(home_folder()) as entries:
            return any(
                entry.stat(follow_symlinks=False).st_ctime >= since
                for entry in entries
                if entry.name not in _HOME_CACHES
                and not any(it.startswith(f"{entry.path}/") or entry.path.startswith(it) for it in self._passed_over)
            )
        return False


def _is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _listens(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        sockets = process.net_connections("all")
        return any(it.status == psutil.CONN_LISTEN or (isinstance(it.laddr, str) and it.laddr) for it in sockets)
    return False


def _has_changed(path: str, since: float) -> bool:
    """In a large folder only the uppermost entries are looked at, which is where installs and builds show."""
    waiting, seen = deque([path]), 0
    while waiting and seen < _MOST_ENTRIES:
        with contextlib.suppress(OSError):
            is_new = os.lstat(here := waiting.popleft()).st_ctime >= since
            names = [] if os.path.islink(here) or not os.path.isdir(here) else os.listdir(here)
            caches = (os.lstat(f"{here}/{name}") for name in CACHES.intersection(names))
            if is_new and not any(cache.st_ctime >= since for cache in caches):
                return True
            waiting += (f"{here}/{name}" for name in names if name not in CACHES)
        seen += 1
    return False
