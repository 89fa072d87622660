"""Keeps what is piped into a recorded program, such as a prompt."""

import contextlib
import os
import stat
import threading
from typing import IO

MAX_BYTES = 32 << 20


class PipedInput:
    def __init__(self) -> None:
        self.kept = bytearray()
        self.for_child: IO[bytes] | None = None
        """None where the child can have our own input: a file is read without moving in it."""
        try:
            mode = os.fstat(0).st_mode
        except OSError:
            return
        if stat.S_ISREG(mode):
            self.kept += os.pread(0, MAX_BYTES + 1, os.lseek(0, 0, os.SEEK_CUR))
        elif stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
            reading, writing = os.pipe()
            self.for_child = open(reading, "rb")  # noqa: SIM115
            threading.Thread(target=self._copy, args=(os.dup(0), writing), daemon=True).start()

    def _copy(self, source: int, sink: int) -> None:
        with contextlib.suppress(OSError), open(source, "rb", 0) as ours, open(sink, "wb") as childs:
            while chunk := ours.read(1 << 16):
                if len(self.kept) <= MAX_BYTES:
                    self.kept += chunk
                childs.write(chunk)
                childs.flush()

    def close(self) -> None:
        if self.for_child:
            self.for_child.close()
