"""The journal: one JSON object a line, each chained to the line before by a hash.

The format is public. A line's key `t` says what kind of event it is: `run` for the header, or `call`, `done`, `value`,
`files`, `home`, `state`, `gap`, `note`, `tags` or `end`. `Step` in `run/model.py` explains the other short keys, and
`upgrades.py` the header's `coverage`. The last key, `h`, is the first 8 bytes of BLAKE3 over the previous `h` and the
line up to that point.

A torn last line is how a killed run normally ends. Any other line that breaks the chain is damage.
"""

import contextlib
import itertools
import os
from binascii import hexlify
from collections.abc import Iterator
from pathlib import Path

import orjson
from blake3 import blake3

from runopsy_core import disk
from runopsy_core.run.records import Event

# Every line ends with ,"h":"<16 hex digits>"} and a newline.
_TRAILER = 25
_FIRST_LINK = b"0" * 16
_BATCH_BYTES = 64 << 10


class JournalWriter:
    """Appends events. Not thread-safe: `RunWriter` holds the lock."""

    def __init__(self, path: Path) -> None:
        self.descriptor = disk.open_for_append(path)
        self._link = _FIRST_LINK
        self._hasher = blake3()  # Making one costs more than using it.
        self._mend()

    def _mend(self) -> None:
        """Drop a torn tail, and pick the chain up from the last whole line."""
        end, line = _last_line(self.descriptor)
        os.ftruncate(self.descriptor, end)
        self._link = line[-19:-3] if line else _FIRST_LINK

    def append(self, event: Event) -> None:
        body, hasher = orjson.dumps(event)[:-1], self._hasher
        hasher.reset()
        link = hexlify(hasher.update(self._link + body).digest(8))
        line = b'%s,"h":"%s"}\n' % (body, link)
        try:
            if (written := disk.write_some(self.descriptor, line)) < len(line):
                disk.append(self.descriptor, line[written:])
        except OSError:
            self._mend()
            raise
        self._link = link

    def close(self) -> None:
        os.close(self.descriptor)


def _last_line(descriptor: int) -> tuple[int, bytes]:
    """The last whole line, and the offset where it ends."""
    size = os.fstat(descriptor).st_size
    window = 4096
    while True:
        start = max(0, size - window)
        tail = os.pread(descriptor, size - start, start)
        end = tail.rfind(b"\n") + 1
        begin = tail.rfind(b"\n", 0, max(0, end - 1)) + 1
        if begin or not start:
            return start + end, tail[begin:end]
        window *= 4


def read_events(path: Path) -> Iterator[Event]:
    """The events in order, with a `gap` event for each damaged line."""
    return itertools.chain.from_iterable(read_batches(path))


def read_batches(path: Path) -> Iterator[list[Event]]:
    """`read_events`, some hundreds at a time, which is quicker than line by line."""
    link, number, hasher = _FIRST_LINK, 1, blake3()
    with path.open("rb") as file:
        while lines := file.readlines(_BATCH_BYTES):
            trailers = []
            for line in lines:
                hasher.reset()
                trailers.append(f',"h":"{hasher.update(link + line[:-_TRAILER]).hexdigest(8)}"}}\n'.encode())
                link = line[-19:-3]
            intact = all(map(bytes.endswith, lines, trailers))
            yield (intact and _parse_together(lines)) or list(_sift(lines, trailers, number))
            number += len(lines)


def _parse_together(lines: list[bytes]) -> list[Event]:
    """Empty unless each line is an event."""
    with contextlib.suppress(orjson.JSONDecodeError, KeyError, TypeError):
        events: list[Event] = orjson.loads(b"[%s]" % b",".join(lines))
        if len([event["t"] for event in events]) == len(lines):
            return events
    return []


def _sift(lines: list[bytes], trailers: list[bytes], first: int) -> Iterator[Event]:
    for number, (line, trailer) in enumerate(zip(lines, trailers, strict=True), first):
        if line.endswith(trailer) and (event := _parse(line)):
            yield event
        elif line.endswith(b"\n") or line[-19:-3] == trailer[-19:-3]:
            yield {"t": "gap", "why": f"line {number} of the journal is damaged", "damage": True}


def read_ends(path: Path) -> tuple[Event, Event]:
    """The first and the last event, unchecked: enough to list a run without reading it."""
    with path.open("rb") as file:
        return _parse(file.readline()), _parse(_last_line(file.fileno())[1])


def _parse(line: bytes) -> Event:
    try:
        event = orjson.loads(line)
    except orjson.JSONDecodeError:
        return {}
    return event if isinstance(event, dict) and "t" in event else {}
