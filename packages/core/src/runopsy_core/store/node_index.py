"""A vault's nodes by digest, in memory. Past the first megabytes they stay compressed until one is asked for."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from blake3 import blake3

from runopsy_core.own_imports import own_module

_MOST_PLAIN_BYTES = 8 << 20
_PAGE_BYTES = 32 << 10


def node_digest(node: bytes) -> str:
    return blake3(node).hexdigest(12)


def _pages(block: bytes) -> Iterator[bytes]:
    start = 0
    while (end := block.find(b"\n", start + _PAGE_BYTES)) >= 0:
        yield block[start:end]
        start = end + 1
    yield block[start:]


class NodeIndex(Mapping[str, bytes]):
    def __init__(self, blocks: Iterable[bytes]) -> None:
        """Each block holds nodes, one a line."""
        self._places: dict[str, bytes | tuple[bytes, int]] = {}
        """A node, or its compressed page and its line there."""
        self._open: tuple[bytes, list[bytes]] = (b"", [])
        size = 0
        for page in itertools.chain.from_iterable(map(_pages, blocks)):
            nodes = page.split(b"\n")
            size += len(page)
            if size <= _MOST_PLAIN_BYTES:
                self._places.update((node_digest(node), node) for node in nodes)
            else:
                # A copy, since the compressor's own bytes keep the room of the whole page.
                packed = bytes(memoryview(own_module("zstandard").compress(page, 1)))
                self._places.update((node_digest(node), (packed, line)) for line, node in enumerate(nodes))

    def __getitem__(self, digest: str) -> bytes:
        place = self._places[digest]
        if isinstance(place, bytes):
            return place
        (packed, line), (open_page, nodes) = place, self._open
        if packed is not open_page:
            nodes = own_module("zstandard").decompress(packed).split(b"\n")
            self._open = (packed, nodes)
        return nodes[line]

    def __contains__(self, digest: object) -> bool:
        return digest in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
