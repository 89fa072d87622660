"""The vault: a run's arguments and results, stored by structure so that repeats cost nothing.

A payload is cut into nodes, each kept once under its BLAKE3 digest. Long lists and texts are cut
where their content says so, not at fixed places, so a conversation that grows, or slides, shares
all but its new part with the turn before. Payloads smaller than a reference is worth stay inline.
A payload is JSON, with `{"$rr": kind, "v": ...}` for the types that JSON lacks.

The file is a series of records: length, checksum, a flag, then one block of a Zstandard stream
holding nodes, one a line. The flag starts a new stream, which bounds what damage can take with it.
"""

import operator
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

import orjson

from runopsy_core import disk
from runopsy_core.own_imports import own_module
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.node_index import NodeIndex, node_digest
from runopsy_core.store.prefix_cache import LONG_JSON, UNSETTLED_ITEMS, PrefixCache, history_key_of, json_length
from runopsy_core.values.trees import TAG, Tree, tag_of, tagged

INLINE_BYTES = 160
_LONG_TEXT = 4096
_PIECE_CHARS, _MOST_PIECE_CHARS = 512, 64 << 10
_HUGE_JSON = 1 << 20
"""Past this, a payload is not worth the copy that would spot it again."""
_STREAM_BYTES = 512 << 10
_MEMO_BYTES = 64 << 20
_HEADER = struct.Struct("<II?")
"""Length of the block; CRC-32 of length, flag and block; whether the block starts a stream."""


def _text_pieces(text: str) -> Iterator[str]:
    """Cut after lines that their own content picks, so that a text which is edited keeps most of its pieces."""
    least = _PIECE_CHARS if len(text) < _HUGE_JSON else 16 * _PIECE_CHARS
    start = 0
    while start < len(text):
        most = min(len(text), start + _MOST_PIECE_CHARS)
        end = text.rfind("\n", start, start + least) + 1 or start
        while end < most:
            line_start, end = end, text.find("\n", end, most) + 1 or most
            if end - line_start > _PIECE_CHARS or crc32(text[line_start:end].encode()) % 8 == 0:
                break
        yield text[start:end]
        start = end


def _checksum(block: bytes, starts: bool) -> int:
    return crc32(block, crc32(struct.pack("<I?", len(block), starts)))


class _Level(NamedTuple):
    """The groups at one height of a long list that further items cannot change."""

    groups: list[bytes]
    covered: int
    """How many items of the level below they hold."""


class _Settled(NamedTuple):
    """What was made of those items of a long list that are not expected to change."""

    items: list[bytes]
    levels: list[_Level]


class VaultWriter:
    """Not thread-safe: `RunWriter` holds the lock."""

    def __init__(self, path: Path, redactor: Redactor) -> None:
        self._path = path
        self._redactor = redactor
        self.descriptor: int | None = None
        self._messages: list[Tree] = []
        """Those of the request that is being put."""
        self._forget()

    def _forget(self) -> None:
        self._stream: Any = None
        self._streamed = 0
        self._pending: list[bytes] = []
        self._pending_size = 0
        self.forget_seen()

    def forget_seen(self) -> None:
        self._written: set[bytes] = set()
        # JSON as it arrived -> its stored form, so that history is neither redacted nor hashed again.
        self._memo: dict[bytes, bytes] = {}
        self._memo_size = 0
        self._lists = PrefixCache[_Settled]()
        self._history: tuple[list[Tree], _Settled] | None = None
        """The settled messages of the last request, and what was made of them."""

    def put(self, tree: Tree, data: bytes | None = None) -> bytes:
        """Redact and keep `tree`, whose JSON is `data`. Returns the JSON that stands for it in the journal."""
        try:
            stored = self._cut(tree, data)
            self._flush()
        except BaseException:
            self.close()
            raise
        return stored

    def put_request(self, tree: dict[str, Tree]) -> bytes:
        """`put`, for a tree that nobody edits: the messages that it shares with the last are not read again."""
        self._messages = tree[key] if (key := history_key_of(tree)) else []
        try:
            return self.put(tree)
        finally:
            self._messages = []

    def _stored(self, tree: Tree) -> bytes:
        if tree is self._messages and (known := self._history_of(tree)):
            return self._long_list(tree, known)[0]
        data = orjson.dumps(tree)
        if len(data) >= LONG_JSON and type(tree) is list:
            if (hidden := self._redactor.in_list(tree)) is not tree:
                tree, data = hidden, orjson.dumps(hidden)
            return self._list_by_prefix(tree, data)
        if len(data) > _HUGE_JSON:
            del data
            return self._cut(tree, None)
        stored = self._memo.get(data)
        if stored is None:
            stored = self._cut(tree, data)
            # A container this large is history that will have grown by the next call.
            if len(data) < _LONG_TEXT or type(tree) is str or (type(tree) is dict and len(tree) < 8):
                if self._memo_size > _MEMO_BYTES:
                    self._memo, self._memo_size = {}, 0
                # Copies, since orjson's own bytes keep kilobytes of spare room.
                self._memo[bytes(memoryview(data))] = bytes(memoryview(stored))
                self._memo_size += len(data) + 200
        return stored

    def _cut(self, tree: Tree, data: bytes | None) -> bytes:
        redactor = self._redactor
        if data and len(data) <= INLINE_BYTES:
            return orjson.dumps(redactor.tree(tree)) if redactor.suspects(data) else data
        if type(tree) is str:
            return self._text(redactor.text(tree))
        if type(tree) is list:
            return self._list([self._stored(item) for item in redactor.in_list(tree)])[0]
        fields = [
            b"%s:%s"
            % (
                self._stored(key) if len(key) < 32 else orjson.dumps(redactor.text(key)),
                orjson.dumps(redactor.field(item)) if redactor.hides_field(key, item) else self._stored(item),
            )
            for key, item in redactor.in_object(tree).items()
        ]
        return self._node(b"{%s}" % b",".join(fields))

    def _text(self, text: str) -> bytes:
        if len(text) < _LONG_TEXT:
            return self._node(orjson.dumps(text))
        pieces = [self._node(orjson.dumps(piece)) for piece in _text_pieces(text)]
        return pieces[0] if len(pieces) == 1 else self._node(b'{"$rr":"join","v":%s}' % self._list(pieces)[0])

    def _history_of(self, tree: list[Tree]) -> _Settled | None:
        if self._history is None:
            return None
        earlier, known = self._history
        goes_on = len(tree) > len(earlier) and all(map(operator.is_, earlier, tree))
        return known if goes_on and self._redactor.in_list(tree) is tree else None

    def _list_by_prefix(self, tree: list[Tree], data: bytes) -> bytes:
        stored, settled = self._long_list(tree, (self._lists.take(data) or (0, _Settled([], [])))[1])
        if settled.items:
            self._lists.add(data, len(data) - json_length(tree[len(settled.items) :]), settled)
        return stored

    def _long_list(self, tree: list[Tree], known: _Settled) -> tuple[bytes, _Settled]:
        count = max(len(known.items), len(tree) - UNSETTLED_ITEMS)
        items = known.items + [self._stored(item) for item in tree[len(known.items) :]]
        stored, levels = self._list(items, count, known.levels)
        settled = _Settled(items[:count], levels)
        if tree is self._messages and count:
            self._history = (tree[:count], settled)
        return stored, settled

    def _list(self, items: list[bytes], settled: int = 0, known: Sequence[_Level] = ()) -> tuple[bytes, list[_Level]]:
        """The stored list, and the groups of its first `settled` items, which a longer list may give as `known`."""
        form = b"[%s]"
        levels: list[_Level] = []
        while len(items) > 8:
            groups, start = known[len(levels)] if len(levels) < len(known) else ([], 0)
            groups, closed, covered = groups[:], len(groups), start
            for end, item in enumerate(items[start:], start + 1):
                if end == len(items) or end - start >= 24 or (end - start >= 3 and crc32(item) % 4 == 0):
                    groups.append(self._node(form % b",".join(items[start:end])))
                    start = end
                    if end <= settled:
                        closed, covered = len(groups), end
            levels.append(_Level(groups[:closed], covered))
            items, settled, form = groups, closed, b'{"$rr":"cat","v":[%s]}'
        return self._node(form % b",".join(items)), levels

    def put_nodes(self, nodes: Sequence[bytes]) -> None:
        """Keep nodes that are already cut and redacted."""
        self._pending += nodes
        self._flush()

    @staticmethod
    def reference(node: bytes) -> bytes:
        return b'{"$rr":"ref","v":"%s"}' % node_digest(node).encode()

    def _node(self, node: bytes) -> bytes:
        reference = self.reference(node)
        if reference not in self._written:
            self._written.add(reference)
            self._pending.append(node)
            self._pending_size += len(node)
            if self._pending_size > _STREAM_BYTES:
                self._flush()
        return reference

    def _flush(self) -> None:
        if not self._pending:
            return
        if self.descriptor is None:
            self.descriptor = disk.open_for_append(self._path)
            os.ftruncate(self.descriptor, _whole_length(self.descriptor))
        zstandard = own_module("zstandard")
        starts = self._stream is None or self._streamed > _STREAM_BYTES
        if starts:
            self._stream, self._streamed = zstandard.ZstdCompressor(level=1).compressobj(), 0
        data, self._pending, self._pending_size = b"\n".join(self._pending), [], 0
        self._streamed += len(data)
        block = self._stream.compress(data) + self._stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        disk.append(self.descriptor, _HEADER.pack(len(block), _checksum(block, starts), starts) + block)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
        self._forget()  # A server's finished runs would each hold a compressor until the cycle collector came.


def _whole_length(descriptor: int) -> int:
    """Where the last whole record ends."""
    size, offset = os.fstat(descriptor).st_size, 0
    while offset + _HEADER.size <= size:
        end = offset + _HEADER.size + _HEADER.unpack(os.pread(descriptor, _HEADER.size, offset))[0]
        if end > size:
            break
        offset = end
    return offset


class Vault:
    """Reads a vault, the first time that a payload is asked for. Trees it returns are shared: do not edit them."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._nodes: NodeIndex | None = None
        self._trees: dict[str, Tree] = {}
        self.damaged = False
        self.torn = False

    def blocks(self) -> Iterator[bytes]:
        """The nodes in the order that they were written, some at a time, one a line."""
        if not self._path.exists():
            return
        zstandard, stream = own_module("zstandard"), None
        with self._path.open("rb") as file:
            while header := file.read(_HEADER.size):
                length, checksum, starts = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
                block = file.read(min(length, os.fstat(file.fileno()).st_size))
                if len(block) < length or len(header) < _HEADER.size:
                    self.torn = True
                elif checksum != _checksum(block, starts) or header[-1] > 1:
                    self.damaged, stream = True, None
                elif stream := zstandard.ZstdDecompressor().decompressobj() if starts else stream:
                    yield stream.decompress(block)

    def nodes(self) -> NodeIndex:
        if self._nodes is None:
            self._nodes = NodeIndex(self.blocks())
        return self._nodes

    def is_whole(self) -> bool:
        """Whether every record passes its checksum. Cheaper than reading the nodes."""
        if self._nodes is None:
            for _ in self.blocks():
                pass
        return not (self.damaged or self.torn)

    def get(self, stored: Tree) -> Tree:
        """The tree that `stored` stands for, with a `missing` node for each part that is lost."""
        if type(stored) is list:
            return [self.get(item) for item in stored]
        if type(stored) is not dict:
            return stored
        kind = stored.get(TAG)
        if kind == "ref":
            digest = stored["v"]
            if digest not in self._trees:
                node = self.nodes().get(digest)
                self._trees[digest] = self.get(orjson.loads(node)) if node else tagged("missing", digest)
            return self._trees[digest]
        if kind == "cat":
            items: list[Tree] = []
            for part in self.get(stored["v"]):
                items += part if type(part) is list else [part]
            return items
        if kind == "join":
            return self._joined(stored["v"])
        return {key: self.get(item) for key, item in stored.items()}

    def _joined(self, stored: Tree) -> Tree:
        text = bytearray()
        for piece in self._pieces(stored):
            if type(piece) is not str:
                return tagged("missing", "text")
            text += piece.encode()  # One buffer, whose memory goes back to the system; small strings' would not.
        return text.decode()

    def _pieces(self, stored: Tree) -> Iterator[Tree]:
        """Those of a long text. They are not remembered, since the text is."""
        if tag_of(stored) == "ref":
            node = self.nodes().get(stored["v"])
            yield from self._pieces(orjson.loads(node)) if node else [None]
        elif type(stored) is list or tag_of(stored) == "cat":
            for part in stored if type(stored) is list else stored["v"]:
                yield from self._pieces(part)
        else:
            yield stored
