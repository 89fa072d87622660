"""What a Python fork's process and its owner tell each other. Paths are as the fork's process sees them.

The line is a unix socket. A message is a header, some JSON, and perhaps a tree of arguments or of a result. The owner
only ever parses what comes from the fork as data.
"""

import json
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, NotRequired, TypedDict

from runopsy_core.run.records import About, Entry
from runopsy_core.values.trees import Tree

_HEADER = struct.Struct("<IQq")
"""The lengths of the JSON and of the tree's new part, and for a long tree how much of the last one comes first."""
_CHUNK_BYTES = 1 << 24
_LONG_TREES = range(1 << 13, 1 << 25)


class Packer:
    """A conversation is sent again with each request, so of a long tree only what is new crosses the line."""

    def __init__(self) -> None:
        self._last = memoryview(b"")

    def pack(self, fields: object, tree: bytes = b"") -> bytes:
        known = -1
        if len(tree) in _LONG_TREES:
            known, ending = len(self._last), 1 << 10
            while not tree.startswith(self._last[:known]):
                known, ending = max(len(self._last) - ending, 0), ending * 8
            self._last, tree = memoryview(tree), tree[known:]
        # Not orjson, because a path need not be valid Unicode.
        text = json.dumps(fields).encode()
        return b"".join((_HEADER.pack(len(text), len(tree), known), text, tree))


class Unpacker:
    def __init__(self, receive: Callable[[int], bytes]) -> None:
        self._receive, self._received, self._last = receive, bytearray(), b""

    def next(self) -> tuple[Any, bytes]:
        """Raises `EOFError` once the other side has gone."""
        text_size, tree_size, known = _HEADER.unpack(self._take(_HEADER.size))
        fields, tree = json.loads(self._take(text_size)), self._take(tree_size)
        if known >= 0:
            tree = self._last = b"".join((memoryview(self._last)[:known], tree))
        return fields, tree

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            if not (data := self._receive(min(max(size - len(self._received), 1 << 16), _CHUNK_BYTES))):
                raise EOFError
            self._received += data
        taken = bytes(self._received[:size])
        del self._received[:size]
        return taken


class Reply(TypedDict, total=False):
    """The owner's answer to one message, with what has changed since its last."""

    value: Any
    halt: str
    """The call is to raise `Halt`, for this reason."""
    error: tuple[str, int | None, str]
    """The call is to raise this `OSError`: its type, number and text."""
    stopped: bool
    forked: bool
    waiting: list[str]
    """The tools that a model has asked for, and that have no result yet."""
    unread: list[int]
    """Recorded steps that were served, whose values the program is not to get."""
    learned: list[tuple[str, str]]
    """Secrets that the owner has found, with their placeholders."""


class Begun(TypedDict):
    """The reply's tree is the answer or, if the call is `changed`, its arguments and the new ones among them."""

    index: int
    counterpart: int | None
    grant: tuple[str, bool, bool, bool] | None
    answer: NotRequired[tuple[bool, float | None]]
    """Whether it failed, and after how long it was cancelled."""
    raced: NotRequired[bool]
    changed: NotRequired[tuple[str, About | None]]


class Glimpse(TypedDict):
    """What `attribution.CodeView` says of the tools that are waiting."""

    running: dict[str, str]
    functions: dict[str, str | None]
    claimable: list[str]


class TapedRead(NamedTuple):
    caller: str
    tool: str
    """The name of the step that it was read inside, or ""."""
    value: Tree
    step: int | None
    place: str | None
    """It and `step` are None for a read that only an older ancestor made."""


class Environment(TypedDict):
    """What a bundle's program had around it."""

    variables: dict[str, str]
    defaults: dict[str, str]
    seed: int | None
    wsgi: bool


class ScratchDatabases(TypedDict):
    postgres: bool
    sqlite: dict[str, str]
    """Each file's content, in base64."""
    unread: list[str]


class ChildConfig(TypedDict):
    """What a fork's process is told when it starts. It holds nothing of the plan, since it decides nothing."""

    scratch: str
    entry: Entry
    settings: dict[str, Any]
    workspace: str | None
    recorded_workspace: str | None
    has_own_network: bool
    environment: Environment | None
    databases: ScratchDatabases | None


class Briefing(TypedDict):
    """What the process that attaches needs of the recording, to describe its calls as the recorder did."""

    sight: list[bool]
    tool_sources: tuple[bool, list[str]]
    digest_key: str | None
    output_key: str | None
    terminal: Tree
    recorded_at: float
    fresh_random: bool
    staged_code: list[str]
    """Changed .py files that the recorded run never imported. They are data, until today's code imports them."""


LINE, NOTES = "line", "notes"
"""In the scratch folder: the owner's socket, and the one folder there that the fork may write to."""
STACKS = "stacks"
"""In `NOTES`: where a fork writes its threads' stacks when it is sent SIGURG."""


def read_config(path: str) -> ChildConfig:
    with open(path, "rb") as file:
        config: ChildConfig = json.load(file)
    return config
