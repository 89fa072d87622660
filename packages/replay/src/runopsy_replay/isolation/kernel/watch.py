"""Our end of a fork's seccomp filter. Each process in the fork waits here before it connects or writes.

In the sandbox this only tells us what the sandbox is about to refuse. Under `guard` it is the wall, with Landlock.
"""

import contextlib
import errno
import fcntl
import marshal
import os
import platform
import select
import socket
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from runopsy_adapter.sockets import in_background, shut_down
from runopsy_replay.isolation.access import Access
from runopsy_replay.isolation.kernel import enter
from runopsy_replay.isolation.kernel.attempts import Caller, Reach, Write, name_asked_for, read_attempts
from runopsy_replay.isolation.kernel.system_calls import PROCESSORS

_DOOR, _ORDER = ".runopsy-watch", ".runopsy-order"
_RECEIVE, _SEND, _ADD_DESCRIPTOR = 0xC0502100, 0xC0182101, 0x40182103
_NOTICE = struct.Struct("QIIiIQ6Q")
_CONTINUE, _IN_ITS_PLACE = 1, 1
_DNS_PORT, _QUERY_SECONDS = 53, 5


class Judge(Protocol):
    def refusal(self, caller: Caller, attempt: Reach | Write) -> int:
        """The error number that the call is to fail with, or 0."""

    def may_look_up(self, caller: Caller, server: Reach) -> bool: ...

    def refused_look_up(self, name: str) -> None: ...

    def refused_unread(self) -> None:
        """A process would not show what it was about to do."""


def can_watch() -> bool:
    return sys.platform == "linux" and platform.machine() in PROCESSORS


class Watch:
    """Of one fork, whose first process must call `enter.enter(order)`, or be started with `entered(argv)`."""

    def __init__(self, access: Access, *, is_the_wall: bool) -> None:
        self._access, self._is_the_wall, self._processor = access, is_the_wall, PROCESSORS[platform.machine()]
        self._seen_at = str(access.temporary) if is_the_wall else "/tmp"
        self._calls, self._is_closed = self._processor.calls, False
        self.order = f"{self._seen_at}/{_ORDER}"
        self.first: Caller | None = None
        """The fork's first process, once it is watched."""
        access.visible += [sys.executable, sys.prefix, enter.__file__]
        access.sockets.append(str(access.temporary / _DOOR))

    def entered(self, argv: Sequence[str]) -> list[str]:
        return [sys.executable, "-IS", enter.__file__, self.order, *argv]

    def begin(self, judge: Judge) -> None:
        """In the background, until `close`. The access must be complete by now."""
        access, processor, is_the_wall = self._access, self._processor, self._is_the_wall
        writable = None if access.writes_anywhere else access.writable_paths()
        readable = _all_but(access.unreadable) if access.unreadable and is_the_wall else None
        instructions = processor.filter(is_the_wall=is_the_wall)
        order = (f"{self._seen_at}/{_DOOR}", processor.seccomp, instructions, is_the_wall, writable, readable)
        (access.temporary / _ORDER).write_bytes(marshal.dumps(order))
        self._judge, self._door = judge, socket.create_server(str(access.temporary / _DOOR), family=socket.AF_UNIX)
        in_background(self._serve)

    def close(self) -> None:
        self._is_closed = True
        shut_down(self._door)

    def _serve(self) -> None:
        listeners: list[int] = []
        with contextlib.suppress(OSError), self._door, self._door.accept()[0] as line:
            first = Caller(struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0])
            listeners = socket.recv_fds(line, 1, 1)[1]
        for listener in listeners:
            os.set_inheritable(listener, False)
            self.first = first
            try:
                self._attend(listener)
            finally:
                os.close(listener)  # From now on the kernel fails whatever it would have asked us about.

    def _attend(self, listener: int) -> None:
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while not self._is_closed:
            for _, events in waiting.poll(200):
                if not events & select.POLLIN:
                    return
                with contextlib.suppress(FileNotFoundError, InterruptedError):  # The caller has gone, or got a signal.
                    fcntl.ioctl(listener, _RECEIVE, notice := bytearray(_NOTICE.size))
                    fcntl.ioctl(listener, _SEND, self._answer(listener, bytes(notice)))

    def _answer(self, listener: int, notice: bytes) -> bytes:
        ticket, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
        caller, error = Caller(thread), 0
        try:
            for attempt in read_attempts(caller, self._calls[number], arguments):
                if not (isinstance(attempt, Reach) and self._is_refused_look_up(caller, attempt)):
                    error = error or self._judge.refusal(caller, attempt)
                elif attempt.data is None:
                    self._take_query(listener, ticket, attempt.descriptor)
                    return struct.pack("QqiI", ticket, 0, 0, 0)
                else:
                    self._judge.refused_look_up(name_asked_for(attempt.data))
                    error = errno.ENETUNREACH
        except (OSError, ValueError, OverflowError, struct.error) as failure:
            error = errno.EACCES if self._is_the_wall else 0
            if error and isinstance(failure, PermissionError):
                self._judge.refused_unread()
        return struct.pack("QqiI", ticket, 0, -error, 0 if error else _CONTINUE)

    def _is_refused_look_up(self, caller: Caller, reach: Reach) -> bool:
        return reach.is_datagram and reach.port == _DNS_PORT and not self._judge.may_look_up(caller, reach)

    def _take_query(self, listener: int, ticket: int, descriptor: int) -> None:
        """A resolver connects before it says which name it wants. So it gets a socket that leads to us."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def listen() -> None:
            with ours, contextlib.suppress(OSError):
                ours.settimeout(_QUERY_SECONDS)
                while query := ours.recv(512):
                    self._judge.refused_look_up(name_asked_for(query))
                    ours.send(query[:2] + b"\x81\x83" + query[4:])  # "No such name", which no resolver tries again.

        in_background(listen)
        with theirs:
            theirs.setblocking(False)
            order = struct.pack("QIIII", ticket, _IN_ITS_PLACE, theirs.fileno(), descriptor, os.O_CLOEXEC)
            fcntl.ioctl(listener, _ADD_DESCRIPTOR, order)


def _all_but(paths: list[str]) -> list[str]:
    """Landlock only grants. So this is whatever lies beside the way to each of `paths`."""
    above = {folder for path in paths for folder in Path(path).parents}
    beside: list[Path] = []
    for folder in above:
        with contextlib.suppress(OSError):
            beside += folder.iterdir()
    return [str(path) for path in beside if not (path in above or str(path) in paths or os.path.islink(path))]
