"""What a person's terminal showed, as asciicast v2: a header line, then one line for each event."""

import codecs
import contextlib
import json
import time
from collections.abc import Iterable
from typing import IO, Any, NamedTuple

MAX_BYTES = 4_000_000
_CUT = "The transcript reached its size limit; the rest was not recorded."
_ROOM_FOR_THE_CUT = 128


class Size(NamedTuple):
    columns: int = 80
    rows: int = 24


class TerminalLog:
    """Each event is written as it happens. Keys that the terminal does not echo are never recorded."""

    def __init__(self, file: IO[bytes], size: Size, term: str, title: str, max_bytes: int = MAX_BYTES) -> None:
        self.is_full = False
        self._file, self._room = file, max_bytes - _ROOM_FOR_THE_CUT
        self._began = time.monotonic()
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        header = {"version": 2, "width": size.columns, "height": size.rows, "timestamp": int(time.time())}
        self._write(as_cast([header | {"title": title, "env": {"TERM": term}}]))

    def output(self, data: bytes) -> None:
        if text := self._decoder.decode(data):
            self._event("o", text)

    def resize(self, size: Size) -> None:
        self._event("r", f"{size.columns}x{size.rows}")

    def _event(self, code: str, text: str) -> None:
        if self.is_full:
            return
        moment = round(time.monotonic() - self._began, 3)
        line = as_cast([[moment, code, text]])
        self.is_full = len(line) > self._room
        self._write(as_cast([[moment, "m", _CUT]]) if self.is_full else line)

    def _write(self, line: bytes) -> None:
        self._room -= len(line)
        self._file.write(line)
        self._file.flush()


def as_cast(lines: Iterable[Any]) -> bytes:
    return "".join(f"{json.dumps(line)}\n" for line in lines).encode()


def read_cast(data: bytes) -> list[Any]:
    lines = []
    for line in data.splitlines():
        with contextlib.suppress(ValueError):  # A killed server may have torn the last one.
            lines.append(json.loads(line))
    return lines


def is_cast(transcript: Any) -> bool:
    """An agent's transcript is a list too, of its steps."""
    header = transcript[0] if isinstance(transcript, list) and transcript else None
    return isinstance(header, dict) and header.get("version") == 2 and "width" in header


def was_cut(cast: list[Any]) -> bool:
    return len(cast) > 1 and cast[-1][1:2] == ["m"]  # The only marker that we write.
