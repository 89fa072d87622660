"""What a process step keeps of its child's ending."""

from typing import NotRequired, TypedDict

import orjson

from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, plain, tag_of


class ProcessResult(TypedDict):
    exit_code: int | None
    """Negative for a signal, and None for a child that outlived the run."""
    stdout: Tree
    stderr: Tree
    input: NotRequired[Tree]
    """What `communicate` gave a child that had started already."""
    stopped_after: NotRequired[float]
    """The seconds that it ran before it was told to end."""
    background: NotRequired[bool]
    """It ran beside the program, as a server does, so a replay starts it again."""


def stream_tree(data: bytes | bytearray | memoryview | str) -> Tree:
    try:
        return encode(data if isinstance(data, str) else bytes(data).decode())
    except UnicodeDecodeError:
        return encode(bytes(data))  # type: ignore[arg-type]


def as_process_result(value: Tree) -> ProcessResult:
    """A result that a person gave. Anything but the fields of a result is what the child printed."""
    empty = ProcessResult(exit_code=0, stdout="", stderr="")
    if value is None:
        return empty
    if isinstance(value, dict) and value and value.keys() <= ProcessResult.__annotations__.keys():
        streams = {name: _printed(value[name]) for name in ("stdout", "stderr") if name in value}
        return {**empty, **value, **streams}  # type: ignore[typeddict-item]
    return {**empty, "stdout": _printed(value)}


def _printed(value: Tree) -> Tree:
    if isinstance(value, str) or tag_of(value):
        return value
    return "" if value is None else orjson.dumps(plain(value)).decode()
