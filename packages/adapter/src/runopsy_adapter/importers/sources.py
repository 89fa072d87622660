"""Reads a trace file as a series of JSON records, however it is laid out, within stated limits.

The records of JSON Lines are its lines, read one at a time; those of a JSON list are its items.
"""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from runopsy_adapter.wire.conversation import MAX_NESTING, is_too_deep
from runopsy_core.errors import RunopsyError

MAX_BYTES = 100_000_000
"""Of one JSON document or one line, which has to be in memory whole."""
CUT_SHORT = "the file is cut short, and the rest of the run is missing"
UNREADABLE = object()

_RECORD_LISTS = (
    "messages",
    "contents",
    "traj",
    "steps",
    "spans",
    "history",
    "trajectory",
    "events",
    "samples",
    "observations",
    "runs",
)
_STRING = re.compile(r'"(?>(?:[^"\\]++|\\.?)*)"?')
_VALUE_START = re.compile(r"\S")


def _drop_cut_character(error: UnicodeError) -> tuple[str, int]:
    if isinstance(error, UnicodeDecodeError) and error.reason in ("unexpected end of data", "truncated data"):
        return "", error.end
    raise error


codecs.register_error("runopsy-cut", _drop_cut_character)


def too_large(name: object) -> RunopsyError:
    return RunopsyError(
        f"{name} holds a JSON document of over {MAX_BYTES // 10**6} MB, the limit; "
        "split it, or save it as JSON Lines, which may be of any length."
    )


def _too_deep(name: object) -> RunopsyError:
    return RunopsyError(f"{name} is nested over {MAX_NESTING} levels deep, the limit; flatten or remove that value.")


def _parse_line(line: str, name: object) -> Any:
    try:
        value = json.loads(line)
    except RecursionError:
        raise _too_deep(name) from None
    except ValueError:
        return UNREADABLE
    if line.count("{") + line.count("[") > MAX_NESTING and is_too_deep(value):
        raise _too_deep(name)
    return value


def parse_documents(text: str, name: object) -> tuple[list[Any], bool]:
    """The JSON documents in a text, and whether the last one was cut short."""
    decoder, end, cut = json.JSONDecoder(), 0, False
    documents: list[Any] = []
    while not cut and (start := _VALUE_START.search(text, end)):
        try:
            document, end = decoder.raw_decode(text, start.start())
        except RecursionError:
            raise _too_deep(name) from None
        except ValueError as error:
            document, cut = _salvage(text[start.start() :].rstrip()), True
            if not document and not (documents and document is not None):
                raise RunopsyError(f"{name} is not valid JSON ({error})") from None
        if is_too_deep(document):
            raise _too_deep(name)
        documents.append(document)
    return documents, cut


def _salvage(text: str) -> Any:
    """What a document that ends early holds, less the message, step or span that it ends in. None if not that."""
    from pydantic_core import from_json

    try:
        from_json(text)
    except ValueError as error:
        if not str(error).startswith("EOF while") or text[0] not in "[{":
            return None
    try:
        document = box = from_json(text, allow_partial=True)
    except ValueError:
        return None
    bare = _STRING.sub("", text)
    still_open = bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")
    key, holder = None, None
    for depth in range(1, still_open + 1):
        if type(box) is list and (key is None or key in _RECORD_LISTS):
            holder = box if depth < still_open else None
        if not box or type(box) not in (dict, list):
            break
        key, box = next(reversed(box.items())) if type(box) is dict else (None, box[-1])
    if holder:
        holder.pop()
    return document


class Source:
    """One file, or one folder of a file an event. It can be gone through many times."""

    def __init__(self, path: Path, parts: list[Path] | None = None) -> None:
        self.path = path
        self.gaps: list[str] = []
        self.position = 0
        """How many of the file's bytes the latest pass has read."""
        self.on_read: Callable[[], None] = lambda: None
        self.records: list[Any] | None = None
        """None for JSON Lines, which is never in memory whole."""
        if parts is None:
            self._open()
        else:
            self.records = []
            for part in parts:
                try:
                    source = Source(part)
                    self.records += () if source.gaps else source
                except RunopsyError:
                    self.gap(f"{part.name} cannot be read")
                else:
                    self.gaps += source.gaps

    def _text(self) -> "io.TextIOWrapper[io.BufferedReader]":
        file = self.path.open("rb")
        return io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]), "runopsy-cut")

    def _lines(self) -> Iterator[tuple[int, str]]:
        with self._text() as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_BYTES + 1), ""), 1):
                if len(line) > MAX_BYTES:
                    raise too_large(self.path)
                if not number % 64:
                    self.position = file.buffer.tell()
                    self.on_read()
                # Joining files leaves each one's byte order mark at the start of a line.
                if line := line.strip().lstrip("\ufeff"):
                    yield number, line

    def _open(self) -> None:
        lines = self._lines()
        first, second = (next(lines, (0, ""))[1] for _ in range(2))
        if second and _parse_line(first, self.path) is not UNREADABLE:
            return
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise too_large(self.path)
            with self._text() as file:
                documents, cut = parse_documents(file.read(), self.path)
        except RunopsyError:
            # JSON Lines whose first line is damaged, as `tail -c` leaves it.
            if first[0] != "[" and isinstance(_parse_line(second, self.path), dict):
                return
            raise
        self.records = documents[0] if len(documents) == 1 and type(documents[0]) is list else documents
        if cut:
            self.gaps.append(CUT_SHORT)

    def gap(self, why: str) -> None:
        if why not in self.gaps and len(self.gaps) < 20:
            self.gaps.append(why)

    def __iter__(self) -> Iterator[Any]:
        if self.records is not None:
            size = self.path.stat().st_size
            for number, record in enumerate(self.records, 1):
                yield record
                self.position = size * number // len(self.records)
                self.on_read()
            return
        for number, line in self._lines():
            record = _parse_line(line, f"Line {number} of {self.path}")
            if record is UNREADABLE:
                self.gap(f"line {number} of the file is cut short or damaged")
            else:
                yield record
