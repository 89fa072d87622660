"""Starts a fork from a warm parent: a process that has imported the libraries, and none of the user's code.

Each fork still gets a process of its own from `run_process`, in its own sandbox: a shell that only holds
the place. The warm parent's child joins it, writes to its pipes, and tells it what to exit with.
Whatever cannot be started so is started cold: on a system other than Linux 5.8 or later, with another interpreter, for
a command that is not `python script.py` or `python -m module`, or where a module of the user's has a loaded one's name.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

from runopsy_adapter import boot
from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import Ended, Process, run_process, start_process
from runopsy_core.store.layout import SCRATCH
from runopsy_replay.forks.owner.fork import RunOptions, start_cold
from runopsy_replay.forks.owner.launch import Launch, python_calling
from runopsy_replay.forks.protocol import NOTES
from runopsy_replay.forks.warm.imports import REPORT, WarmOrder
from runopsy_replay.forks.warm.join import greeting_from
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access

_PLACEHOLDER = ["/bin/sh", "-c", 'exec 3>&1 4>&2; echo >&0; read code; exit "${code:-137}"']
"""Offers its output pipes as 3 and 4, says that it has started, and waits for an exit code."""
_PER_FORK = ("TMPDIR", "PWD", "XDG_CACHE_HOME", "PYTHONPATH", "RUNOPSY_", "PYTEST_")
_MAX_PARENTS = 4


class WarmParents:
    """One warm parent for each program. `start` is a `RunOptions.start`, and any thread may call it."""

    def __init__(self) -> None:
        self._parents: dict[str, _Parent] = {}
        self._lock = threading.Lock()

    def start(self, launch: Launch, options: RunOptions, should_stop: Callable[[], bool]) -> Ended:
        program = _program(launch) if options.echo is None and sys.platform == "linux" else None
        ended = None if program is None else self._parent(launch, program).start(launch, program, should_stop)
        return ended or start_cold(launch, options, should_stop)

    def _parent(self, launch: Launch, program: list[str]) -> "_Parent":
        env = {name: value for name, value in launch.env.items() if not name.startswith(_PER_FORK)}
        # Not the whole path: under `guard` that is in each fork's own copy.
        name = os.path.basename(program[program[0] == "-m"] if program else str(launch.entry.get("file") or ""))
        key = repr((name, launch.spec.isolation, env))
        with self._lock:
            known = self._parents.pop(key, None)
            parent = self._parents[key] = known or _Parent(env, launch.backend.has_mounts)
            for old in list(self._parents)[:-_MAX_PARENTS]:
                self._parents.pop(old).close()
        return parent

    def close(self) -> None:
        with self._lock:
            while self._parents:
                self._parents.popitem()[1].close()


def _program(launch: Launch) -> list[str] | None:
    """The words after `python`, where that is our own interpreter running a script or a module."""
    python, *words = launch.argv
    if os.path.dirname(python) != os.path.dirname(sys.executable) or not os.path.exists(python):
        return None
    if not os.path.samefile(python, sys.executable):
        return None
    if launch.entry["kind"] != "command":
        return []
    while words[:1] in (["-u"], ["-B"]):
        del words[0]
    is_script = bool(words) and words[0].endswith(".py") and not words[0].startswith("-")
    return words if is_script or (len(words) > 1 and words[0] == "-m") else None


class _Parent:
    def __init__(self, env: dict[str, str], sandboxed: bool) -> None:
        self._env, self._sandboxed, self._lock = env, sandboxed, threading.Lock()
        self._process: Process | None = None
        self._line: socket.socket | None = None
        self._lives = ["without libraries", "with libraries"]
        """A parent ends itself when a library does more than load. The next one then loads none."""
        self._modules: dict[str, None] = {}
        self._variables: set[str] = set()
        self._sent = 0

    def start(self, launch: Launch, program: list[str], should_stop: Callable[[], bool]) -> Ended | None:
        """None if nothing of the program has run, and it must be started cold."""
        ours, placeholders = socket.socketpair()
        receipt, signed = socket.socketpair()
        with ours, placeholders, receipt, signed:
            ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
            request = WarmOrder(
                config=launch.config_path,
                program=program,
                env=launch.env,
                cwd=launch.entry["cwd"],
                sandboxed=self._sandboxed,
                watch=launch.watch.order if launch.watch else None,
            )
            if not self._send(request, ours, signed):
                return None
            ours.close()
            signed.close()
            ended = run_process(
                launch.command(_PLACEHOLDER, is_program=False),
                env={},
                stdin=cast(IO[bytes], placeholders),
                timeout=launch.spec.timeout,
                capture_errors=True,
                should_stop=should_stop,
            )
            receipt.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                if not receipt.recv(1) and not ended.timed_out and not should_stop():
                    return None
        self._learn(launch.scratch / NOTES / REPORT)
        return ended

    def _send(self, request: WarmOrder, *channels: socket.socket) -> bool:
        with self._lock, tempfile.TemporaryFile(dir=SCRATCH) as letter:
            if self._process is not None and self._process.poll() is not None:
                self._end()
                self._lives.pop()
            if not self._lives:
                return False
            try:
                line = self._line or self._begin()
                modules = list(self._modules)[self._sent :] if self._lives[-1] == "with libraries" else []
                self._sent = len(self._modules)
                letter.write(json.dumps([request, modules, [*self._variables]]).encode())
                letter.seek(0)
                socket.send_fds(line, [b"."], [letter.fileno(), *(channel.fileno() for channel in channels)])
            except (OSError, RunopsyError):
                if self._process is None:
                    self._lives.clear()
                return False
        return True

    def _begin(self) -> socket.socket:
        line, theirs = socket.socketpair()
        with theirs, _read_only_python() if self._sandboxed else contextlib.nullcontext(None) as executable:
            self._process = start_process(
                python_calling(sys.executable, "runopsy_replay.drivers.warm_parent", str(theirs.fileno())),
                executable=executable,
                env=self._env,
                cwd="/",
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
            theirs.close()
            line.recv(1)
        self._line, self._sent = line, 0
        return line

    def _learn(self, report: Path) -> None:
        """A fork wrote this, so it is only a suggestion: the warm parent decides what it loads."""
        with contextlib.suppress(OSError, ValueError, TypeError):
            if report.is_file():
                modules, variables = json.loads(report.read_bytes())
                with self._lock:
                    self._modules.update(dict.fromkeys(map(str, modules)))
                    self._variables.update(map(str, variables))

    def _end(self) -> None:
        if self._line and self._process:
            self._line.close()
            self._process.wait()
        self._line = self._process = None

    def close(self) -> None:
        with self._lock:
            self._end()
            self._lives.clear()


@contextlib.contextmanager
def _read_only_python() -> Iterator[str]:
    """Our interpreter as a sandbox sees it. Started from there, /proc/self/exe gives a fork nothing to write to."""
    python = os.path.realpath(sys.executable)
    ours, theirs = socket.socketpair()
    ours.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder, theirs:
        command = bubblewrap.command(Access(Path(folder), visible=[python, *boot.package_folders()]), _PLACEHOLDER, "/")
        with start_process(command, stdin=theirs.fileno(), stderr=subprocess.DEVNULL), ours:
            theirs.close()
            yield f"/proc/{greeting_from(ours)}/root{python}"
