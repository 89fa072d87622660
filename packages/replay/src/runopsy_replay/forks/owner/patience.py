"""Notices a fork that has gone quiet, says what it is waiting for, and ends it in the end."""

import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path

import psutil

from runopsy_core.run.records import Stop, stop
from runopsy_replay.forks.owner.outcome import PROGRAM
from runopsy_replay.forks.protocol import NOTES, STACKS
from runopsy_replay.replaying.replayer import Replayer

NOTICE_SECONDS, IDLE_SECONDS, IN_A_CALL_SECONDS = 20, 90, 900
_FRAME = re.compile(r'File "([^"<]+)", line (\d+) in (\S+)')
_NOT_THE_USERS = re.compile(r"/lib/python[\d.]+t?/|/runopsy_(core|adapter|replay)/")


class Patience:
    def __init__(self, replayer: Replayer, scratch: Path, *, speaks: bool) -> None:
        self._replayer, self._stacks, self._speaks = replayer, scratch / NOTES / STACKS, speaks
        self._progress, self._since, self._has_spoken = (0, 0), time.monotonic(), False
        recorded = replayer.source.lineage[-1]
        ended = recorded.ending.get("ended", 0) if recorded.status in ("ok", "failed") else 0
        self._usual = max(ended - recorded.header.started, 0)
        """No silence of the recording's was longer than the whole of it."""

    def run_out(self) -> Stop | None:
        """Asked again and again while the program runs. A time limit that the user set takes our place."""
        replayer, now = self._replayer, time.monotonic()
        progress = (replayer.recorder.count, len(replayer.open_calls))
        if progress != self._progress or not replayer.lock.acquire(blocking=False):  # Held while a person is asked.
            self._progress, self._since, self._has_spoken = progress, now, False
            return None
        replayer.lock.release()
        quiet = now - self._since
        if quiet < NOTICE_SECONDS:
            return None
        if self._speaks and not self._has_spoken:
            self._has_spoken = True
            print(f"runopsy: the fork has {self._silence(quiet)}.", file=sys.stderr, flush=True)
        limit = max(IN_A_CALL_SECONDS if self._live_calls() else IDLE_SECONDS, 3 * self._usual)
        if quiet < limit or replayer.spec.timeout is not None:
            return None
        reason = f"it was ended, since it had {self._silence(quiet)}; --timeout gives it longer"
        return stop("interrupted", "timeout", PROGRAM, reason, field="time")

    def _live_calls(self) -> list[str]:
        calls = list(self._replayer.open_calls.values())
        return [f"step {it.index} ({it.call.name})" for it in calls if "call_id" not in (it.call.about or ())]

    def _silence(self, seconds: float) -> str:
        processes = self._processes()
        found = [f"in {call}" for call in self._live_calls()[-1:]]
        found += [*self._places(processes), *_listening(processes)]
        if not found:
            with contextlib.suppress(psutil.Error):
                found += [f"in `{' '.join(it.cmdline())[:80]}`" for it in processes if not it.children()][:2]
        said = f"made no call for {seconds:.0f} s, and is waiting {', '.join(found) or 'for something unknown'}"
        return self._replayer.redactor.text(said)

    def _processes(self) -> list[psutil.Process]:
        found = []
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.environ().get("RUNOPSY_FORK") == self._replayer.writer.id:
                    found.append(process)
        return found

    def _places(self, processes: list[psutil.Process]) -> list[str]:
        """A Python fork writes its threads' stacks at this signal, which any other process ignores."""
        if self._stacks.is_symlink() or not self._stacks.is_file():
            return []
        known = self._stacks.stat().st_size
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGURG)
        time.sleep(0.2)
        with open(os.open(self._stacks, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            threads = os.pread(file.fileno(), 1 << 16, known).decode(errors="replace").split("\n\n")
        own = ([it for it in _FRAME.findall(stack) if not _NOT_THE_USERS.search(it[0])] for stack in threads)
        return [f"at {os.path.basename(it[0][0])}:{it[0][1]} in {it[0][2]}" for it in own if it][-3:]


def _listening(processes: list[psutil.Process]) -> list[str]:
    """Each process's own table, since the sandbox has a network of its own."""
    ports = set()
    for process in processes:
        with contextlib.suppress(OSError):
            sockets = {os.readlink(link) for link in Path(f"/proc/{process.pid}/fd").iterdir()}
            for table in ("tcp", "tcp6"):
                rows = map(str.split, Path(f"/proc/{process.pid}/net/{table}").read_text().splitlines()[1:])
                ports |= {int(row[1][-4:], 16) for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets}
    return [f"for a client on port {port}" for port in sorted(ports)]
