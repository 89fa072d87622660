"""Writes a JSON document a piece at a time, so that a large value in it is not held in memory several times over."""

import json
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import IO

_SLICE_CHARS = 1 << 20
document_printed = ContextVar("runopsy_document_printed", default=False)
"""Standard output holds one document, so an error that comes after it is only said in words."""


def json_pieces(document: object, *, indent: int | None = None, ensure_ascii: bool = True) -> Iterator[str]:
    for piece in json.JSONEncoder(indent=indent, ensure_ascii=ensure_ascii).iterencode(document):
        yield from slices(piece)
        del piece  # Or it would still be held while the next is made.


def slices(text: str) -> Iterator[str]:
    """A stream encodes all that it is given at once."""
    for start in range(0, len(text), _SLICE_CHARS):
        yield text[start : start + _SLICE_CHARS]


def write_line(pieces: Iterable[str], stream: IO[str]) -> None:
    stream.writelines(pieces)
    stream.write("\n")
