"""AWS's binary event stream. Each frame is two lengths, a checksum, headers, a payload and another checksum."""

import json
import struct
import zlib
from collections.abc import Iterable, Iterator

from runopsy_adapter.wire import bodies
from runopsy_adapter.wire.conversation import Json
from runopsy_core.values.trees import Tree

_TYPE = "application/vnd.amazon.eventstream"
_EVENT = b"\x0b:event-type\x07"


def is_event_stream(response: Tree) -> bool:
    return bool(response.get("headers", {}).get("content-type", "").startswith(_TYPE))


def read_event_stream(response: Tree) -> Iterator[Json]:
    """Each whole frame, as `{its event's name: its payload}`."""
    data, start = bodies.body_bytes(response), 0
    while start + 16 <= len(data):
        length, headers_length = struct.unpack_from(">II", data, start)
        if length < 16 or start + length > len(data):
            return
        headers, payload = (
            data[start + 12 : start + 12 + headers_length],
            data[start + 12 + headers_length : start + length - 4],
        )
        if named := headers.partition(_EVENT)[2]:
            yield {named[2 : 2 + int.from_bytes(named[:2])].decode(): json.loads(payload)}
        start += length


def write_event_stream(events: Iterable[tuple[str, Json]]) -> Tree:
    frames = []
    for name, payload in events:
        fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
        headers = b"".join(
            bytes([len(key)]) + key.encode() + struct.pack(">BH", 7, len(text)) + text.encode()
            for key, text in fields.items()
        )
        body = json.dumps(payload).encode()
        frame = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
        frame += struct.pack(">I", zlib.crc32(frame)) + headers + body
        frames.append(frame + struct.pack(">I", zlib.crc32(frame)))
    return {"status": 200, "headers": {"content-type": _TYPE}, **bodies.raw_tree(b"".join(frames))}
