"""Copies of what a child writes to one of its outputs, made while the output goes where it would have gone."""

import _thread
import atexit
import contextlib
import os
import select
import stat
import subprocess
import termios
import threading
import weakref
from collections.abc import Callable

from runopsy_adapter import calls
from runopsy_adapter.seams.audit import path_of_descriptor

_BLOCK_BYTES = 1 << 16
_GRACE_SECONDS = 0.25
"""Another thread's new child may hold our pipe for a moment."""


class Tap:
    """Nothing is kept of an output that nobody reads, such as the null device."""

    def __init__(self, descriptor: int, admit: Callable[[int], bool]) -> None:
        self.inlet = descriptor
        """What the child is given."""
        self.kept: bytearray | None = bytearray()
        """None once it is too much to keep."""
        self._admit = admit

    def settle(self) -> bool:
        """Take in all that the child, which has ended, wrote. False if something else still holds the output."""
        return True

    def _keep(self, data: bytes) -> None:
        if self.kept is not None and self._admit(len(data)):
            self.kept += data
        else:
            self.kept = None


class FileTap(Tap):
    """The child gets the file itself, and what it added is read back."""

    def __init__(self, descriptor: int, admit: Callable[[int], bool]) -> None:
        super().__init__(descriptor, admit)
        self._start = os.fstat(descriptor).st_size
        try:
            self._reader = os.open(path_of_descriptor(descriptor), os.O_RDONLY)
            if not os.path.sameopenfile(self._reader, descriptor):
                os.dup2(descriptor, self._reader, inheritable=False)  # It has no name, so it is open for reading.
        except OSError:
            self._reader = os.dup(descriptor)
        weakref.finalize(self, os.close, self._reader).atexit = False

    def settle(self) -> bool:
        try:
            while self.kept is not None and (data := os.pread(self._reader, _BLOCK_BYTES, self._start)):
                self._start += len(data)
                self._keep(data)
        except OSError:
            self.kept = None
        return True


class Relay(Tap):
    """The child gets a pipe, or a terminal in place of a terminal, and a thread passes on what comes."""

    def __init__(
        self, descriptor: int, admit: Callable[[int], bool], at_end: Callable[[], None], *, is_read_by_program: bool
    ) -> None:
        self._source, inlet = _terminal_like(descriptor) if os.isatty(descriptor) else os.pipe()
        super().__init__(inlet, admit)
        os.set_blocking(self._source, False)
        self._outlet, self._at_end, self._is_read_by_program = os.dup(descriptor), at_end, is_read_by_program
        self._change = threading.Condition()
        self._unsent = bytearray()
        self._has_ended = False
        _running.add(self)
        # Not a `threading` thread, which the program could list or wait for.
        _thread.start_new_thread(self._pump, ())

    def _take(self) -> bool:
        """Read what has come, under the lock. False if nothing had."""
        try:
            data = b"" if self._has_ended else os.read(self._source, _BLOCK_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""  # This is how a terminal ends.
        self._keep(data)
        self._unsent += data
        self._has_ended = not data
        return bool(data)

    def _pump(self) -> None:
        with calls.unrecorded():
            try:
                while self._unsent or not self._has_ended:
                    self._pass_on()
                self._at_end()
            except OSError:
                pass  # The reader has gone. Closing our end tells the child so.
            finally:
                with self._change:
                    self._has_ended = True
                    self._unsent.clear()
                    self._change.notify_all()
                    self.close()

    def _pass_on(self) -> None:
        if not self._unsent:
            _await(self._source, select.POLLIN, _GRACE_SECONDS)
            with self._change:
                self._take()
        if self._unsent:
            try:
                sent = os.write(self._outlet, bytes(self._unsent[:_BLOCK_BYTES]))
            except BlockingIOError:
                return _await(self._outlet, select.POLLOUT, _GRACE_SECONDS)
            with self._change:
                del self._unsent[:sent]
                self._change.notify_all()
        return None

    def settle(self) -> bool:
        with self._change:
            for _ in range(64):  # More than a pipe holds: the rest is another writer's.
                if not self._take():
                    break
            if not self._has_ended:
                _await(self._source, select.POLLIN, _GRACE_SECONDS)
                self._take()
            if not self._is_read_by_program:
                self._change.wait_for(lambda: not self._unsent, 5)  # What the program prints next comes after it.
            return self._has_ended

    def close(self) -> None:
        if self in _running:
            _running.discard(self)
            os.close(self._source)
            os.close(self._outlet)

    def hand_over(self) -> None:
        """A child that outlives the program must still be able to write."""
        with self._change:
            if not (self._has_ended or self._is_read_by_program):
                self._has_ended = True
                os.set_blocking(self._source, True)
                cat = subprocess.Popen(["cat"], stdin=self._source, stdout=self._outlet, start_new_session=True)
                cat.returncode = 0  # Nobody will wait for it.


def _await(descriptor: int, event: int, seconds: float) -> None:
    poller = select.poll()
    poller.register(descriptor, event)
    poller.poll(seconds * 1000)


def _terminal_like(descriptor: int) -> tuple[int, int]:
    source, inlet = os.openpty()
    modes = termios.tcgetattr(inlet)
    modes[1] &= ~termios.OPOST  # The real terminal translates line ends.
    termios.tcsetattr(inlet, termios.TCSANOW, modes)
    termios.tcsetwinsize(inlet, termios.tcgetwinsize(descriptor))
    return source, inlet


def tap(descriptor: int, admit: Callable[[int], bool], at_end: Callable[[], None], *, is_piped: bool) -> Tap:
    """`is_piped` says that the program reads this output itself."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISCHR(mode) and not os.isatty(descriptor):
        return Tap(descriptor, admit)
    if stat.S_ISREG(mode) and descriptor > 2:
        return FileTap(descriptor, admit)
    return Relay(descriptor, admit, at_end, is_read_by_program=is_piped)


_running: set[Relay] = set()


def _let_go() -> None:
    """In a forked copy of the program, whose hold on an output would keep it from ever ending."""
    for relay in list(_running):
        relay.close()


@atexit.register
def _hand_over() -> None:
    for relay in list(_running):
        with calls.unrecorded(), contextlib.suppress(OSError):
            relay.hand_over()


os.register_at_fork(after_in_child=_let_go)
