"""A standard output that we can read, and that acts to a child as the real one would.

Where the real one is a terminal, this is a pseudo-terminal. The child keeps the real terminal for its input and its
job control, so whatever modes it sets on ours, as curses does, are copied to the real one.
"""

import contextlib
import os
import select
import subprocess
import termios

_OUTPUT_MODES = 1
_ADDS_RETURNS = termios.OPOST | termios.ONLCR


class OutputRelay:
    def __init__(self, real: int) -> None:
        self._real = real
        self.failure: OSError | None = None
        """Why output was lost, unless its reader just left."""
        self.is_terminal = os.isatty(real)
        reading, self.child_end = os.openpty() if self.is_terminal else os.pipe()
        self.source = open(reading, "rb", buffering=0)  # noqa: SIM115 - closed by `close`
        if self.is_terminal:
            termios.tcsetattr(self.child_end, termios.TCSANOW, termios.tcgetattr(real))
            self._modes = termios.tcgetattr(self.child_end)
            self.copy_size()

    def copy_size(self) -> None:
        if self.is_terminal and not self.source.closed:
            with contextlib.suppress(termios.error):
                termios.tcsetwinsize(self.source, termios.tcgetwinsize(self._real))

    def copy_modes(self) -> None:
        if self.is_terminal and not self.source.closed:
            with contextlib.suppress(termios.error):
                if (modes := termios.tcgetattr(self.source)) != self._modes:
                    self._modes = modes
                    termios.tcsetattr(self._real, termios.TCSADRAIN, modes)

    def read(self) -> bytes:
        """What the child wrote; nothing once every writer has gone."""
        chunk = self._read(1 << 20)
        if not self.is_terminal:
            return chunk
        self.copy_modes()
        if self._modes[_OUTPUT_MODES] & _ADDS_RETURNS != _ADDS_RETURNS:
            return chunk
        # Our terminal put a return before each line feed, and the real one will do that again.
        while chunk.endswith(b"\r") and select.select([self.source], [], [], 0.005)[0] and (more := self._read(1)):
            chunk += more
        return chunk.replace(b"\r\n", b"\n")

    def _read(self, size: int) -> bytes:
        try:
            return os.read(self.source.fileno(), size)
        except OSError:  # How Linux ends a pseudo-terminal.
            return b""

    def write(self, chunk: bytes) -> bool:
        """False if the real output takes no more. The child learns that when ours is closed."""
        rest = memoryview(chunk)
        while rest:
            try:
                rest = rest[os.write(self._real, rest) :]
            except BlockingIOError:
                select.select([], [self._real], [])
            except OSError as error:
                self.failure = None if isinstance(error, BrokenPipeError) else error
                return False
        return True

    def hand_over(self) -> None:
        """A process that outlives the child still writes here, and would die of it once we have gone."""
        with contextlib.suppress(OSError):
            subprocess.Popen(
                ["cat"], stdin=self.source, stdout=self._real, stderr=subprocess.DEVNULL, start_new_session=True
            ).returncode = 0  # It is nobody's to wait for.

    def close(self) -> None:
        self.source.close()
