"""Stands between a foreground child and whoever signals us, so that the child gets each signal once."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from typing import Any

_RELAYED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGTSTP),
)
_WITNESS = 'trap exit QUIT TSTP; while read _; do echo; done; kill -KILL "$0"'
"""A signal to our whole process group, such as Ctrl-C, has reached the child already; it ends this shell too,
so we know by its not answering. The shell also passes on SIGKILL, when its input ends with us."""
_REDRAW_SECONDS = 0.1
"""Time for a child to answer the terminal's own SIGWINCH. curses misses one that comes while it draws."""


def _owns_terminal() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class SignalRelay:
    """Handlers only take note; `pass_on` acts, from the loop that follows the child."""

    def __init__(self, child: "subprocess.Popen[bytes]", on_resize: Callable[[], None]) -> None:
        self._child, self._on_resize = child, on_resize
        self._caught: list[int] = []
        self._resized: float | None = None
        self._previous: dict[int, Any] = {}
        self._witness: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "SignalRelay":
        if threading.current_thread() is threading.main_thread():
            for number in (*_RELAYED, signal.SIGWINCH):
                self._previous[number] = signal.signal(number, lambda caught, _: self._caught.append(caught))
            self._replace_witness()
        return self

    def __exit__(self, *exception: object) -> None:
        self._dismiss_witness()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def pass_on(self) -> None:
        count = len(self._caught)
        caught, self._caught[:count] = self._caught[:count], []
        if signal.SIGWINCH in caught:
            self._on_resize()
            self._resized = time.monotonic()
        elif self._resized is not None and time.monotonic() > self._resized + _REDRAW_SECONDS:
            # Again, even if the terminal sent it: the child may have asked for the size before we had copied it.
            self._resized = None
            self._child.send_signal(signal.SIGWINCH)
        relayed = [number for number in caught if number != signal.SIGWINCH]
        if relayed and not self._reached_the_group():
            for number in relayed:
                self._child.send_signal(number)

    def follow_stop(self) -> None:
        """A shell waits on us, not on the child, so we stop when the child is suspended."""
        if self._child.returncode is not None:
            return
        found, status = os.waitpid(self._child.pid, os.WNOHANG | os.WUNTRACED)
        if found and not os.WIFSTOPPED(status):
            self._child.returncode = os.waitstatus_to_exitcode(status)
        elif found and (os.WSTOPSIG(status) == signal.SIGTSTP or _owns_terminal()):
            self.pass_on()
            os.kill(os.getpid(), signal.SIGSTOP)
            self._child.send_signal(signal.SIGCONT)

    def _reached_the_group(self) -> bool:
        if self._witness is None:
            return False
        assert self._witness.stdin and self._witness.stdout
        with contextlib.suppress(BrokenPipeError):
            self._witness.stdin.write(b"\n")
            if self._witness.stdout.read(1):
                return False
        self._replace_witness()
        return True

    def _replace_witness(self) -> None:
        self._dismiss_witness()
        argv = ["/bin/sh", "-c", _WITNESS, str(self._child.pid)]
        with contextlib.suppress(OSError):  # With no shell, every signal is passed on.
            self._witness = subprocess.Popen(
                argv, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )

    def _dismiss_witness(self) -> None:
        if witness := self._witness:
            self._witness = None
            witness.kill()
            witness.communicate()
