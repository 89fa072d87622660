"""A session's terminal, which outlives the connections that come to it."""

import asyncio
import contextlib
import os
from typing import Protocol

from runopsy_replay.scenarios import person
from runopsy_replay.scenarios.transcript import Size, TerminalLog
from runopsy_replay.text.terminal import clean

_SHOWN_AGAIN_BYTES = 16 << 10
_BYTES_PER_SECOND = 2_000_000
"""So that one session's flood of output leaves the server time for the others."""


class Viewer(Protocol):
    """A trainee's connection."""

    def show(self, data: bytes) -> None: ...

    async def caught_up(self) -> None: ...

    def dismiss(self, exit_code: int) -> None: ...


def notice(text: str) -> bytes:
    return f"\r\n[runopsy] {clean(text)}\r\n".encode()


class Console:
    def __init__(self, size: Size, transcript: TerminalLog) -> None:
        self._ours, self.shell_end = person.open_terminal(size)
        self._transcript, self._size = transcript, size
        self._viewer: Viewer | None = None
        self._recent = b""
        self._keyboard = asyncio.Lock()
        self._is_open = True

    def attach(self, viewer: Viewer, size: Size) -> None:
        """The newest connection wins, since a dropped one may look alive for minutes."""
        if earlier := self._viewer:
            earlier.show(notice("This session was opened from another connection."))
            earlier.dismiss(1)
        self._viewer = viewer
        viewer.show(self._recent)
        self.resize(size)

    def detach(self, viewer: Viewer) -> None:
        if self._viewer is viewer:
            self._viewer = None

    def resize(self, size: Size) -> None:
        if self._is_open and size != self._size:
            self._size = size
            person.resize_terminal(self._ours, size)
            self._transcript.resize(size)

    async def type(self, data: bytes) -> None:
        async with self._keyboard:
            while data and self._is_open:
                try:
                    data = data[os.write(self._ours, data) :]
                except BlockingIOError:
                    await asyncio.sleep(0.02)

    def show(self, data: bytes) -> None:
        was_full = self._transcript.is_full
        self._transcript.output(data)
        if self._transcript.is_full and not was_full:
            data += notice("The transcript has reached its size limit. You may go on, but the rest is not recorded.")
        self._recent = (self._recent + data)[-_SHOWN_AGAIN_BYTES:]
        if self._viewer:
            self._viewer.show(data)

    async def carry_output(self) -> None:
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        while True:
            readable.clear()
            loop.add_reader(self._ours, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(self._ours)
            self.show(data := self._read())
            await asyncio.sleep(len(data) / _BYTES_PER_SECOND)
            if self._viewer:
                await self._viewer.caught_up()

    def _read(self) -> bytes:
        try:
            return os.read(self._ours, 1 << 16)
        except BlockingIOError:
            return b""

    def show_the_rest(self, last_words: str) -> None:
        with contextlib.suppress(OSError):  # The server's disk is full, and the session must still end.
            while data := self._read():
                self.show(data)
            self.show(notice(last_words))

    def close(self, exit_code: int) -> None:
        self._is_open = False
        os.close(self._ours)
        os.close(self.shell_end)
        if self._viewer:
            self._viewer.dismiss(exit_code)
