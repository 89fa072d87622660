"""The gateway's end of `preload.cjs`."""

import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson

from runopsy_adapter.gateway.choosing import limits_node

PRELOAD = Path(__file__).with_name("preload.cjs")
MARK = "x-runopsy"
"""A header that the gateway takes off again: the process, how many messages it has sent, and the server's request."""
Message = dict[str, Any]


def with_preload(environment: Mapping[str, str], argv: Sequence[str]) -> dict[str, str]:
    """It comes before the gateway's other preload. A Node with limited permissions may not read it."""
    options = environment.get("NODE_OPTIONS", "")
    if limits_node(argv, options):
        return dict(environment)
    return {**environment, "NODE_OPTIONS": f'--require "{PRELOAD}" {options}'}


def messages(connection: socket.socket) -> Iterator[Message]:
    with connection.makefile("rb") as lines:
        for line in lines:
            # Node writes half a surrogate pair as an escape, which is no valid JSON to orjson.
            yield orjson.loads(line) if rb"\ud" not in line else _leniently(line)


def _leniently(line: bytes) -> Message:
    message: Message = orjson.loads(json.dumps(json.loads(line), ensure_ascii=False).encode(errors="replace"))
    return message
