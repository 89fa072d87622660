"""Keeps a program's two outputs in order where they go to one place.

Its standard output passes through us and its standard error does not, so an error could overtake the line before it.
Before it writes one, the program therefore asks us to catch up, and waits until we have.
"""

import contextlib
import os
from _socket import socketpair
from typing import IO, NamedTuple

from runopsy_core import disk

_read, _write = os.read, os.write  # Bound before anything wraps them.


class CatchUpLine(NamedTuple):
    """The program's end."""

    descriptor: int
    inode: int

    def is_open(self) -> bool:
        """A launcher, or the program itself, may have closed it, and the number may now be another file's."""
        try:
            return os.fstat(self.descriptor).st_ino == self.inode
        except OSError:
            return False

    def wait(self) -> None:
        if self.is_open():
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):
                _write(self.descriptor, b"?")
                _read(self.descriptor, 1)


class CatchingUp:
    """Our end."""

    def __init__(self) -> None:
        self._descriptor, theirs = (disk.out_of_the_way(end.detach()) for end in socketpair())
        os.set_inheritable(theirs, True)
        self.asking = CatchUpLine(theirs, os.fstat(theirs).st_ino)

    def fileno(self) -> int:
        return self._descriptor

    def answer(self) -> None:
        _write(self._descriptor, _read(self._descriptor, 64))

    def close(self) -> None:
        os.close(self._descriptor)
        os.close(self.asking.descriptor)


def catching_up_for(echo: IO[str] | None) -> contextlib.AbstractContextManager[CatchingUp | None]:
    """Gives None unless `echo` leads where our standard error does."""
    with contextlib.suppress(OSError, ValueError):
        if echo and os.path.sameopenfile(echo.fileno(), 2):
            return contextlib.closing(CatchingUp())
    return contextlib.nullcontext()
