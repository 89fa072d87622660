"""File contents and checkpoint manifests, by digest.

An object's file has the bytes `RRS1`, 8 bytes of BLAKE3, and then Zstandard data. So do the marks of applied plans and
the cache's files.
"""

import contextlib
import json
from pathlib import Path
from typing import Any

import orjson
from blake3 import blake3

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.gc_pause import gc_paused


def content_digest(data: bytes) -> str:
    return blake3(data).hexdigest(16)


def ascii_json(value: Any) -> bytes:
    """Not orjson, because file names need not be valid Unicode."""
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def manifest_json(value: Any) -> bytes:
    """`ascii_json` of a value without floats, which is far faster where all its names are plain."""
    with contextlib.suppress(orjson.JSONEncodeError):
        if (data := orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).isascii() and b"\x7f" not in data:
            return data
    return ascii_json(value)


def parse_manifest_json(data: bytes) -> Any:
    with gc_paused():
        try:
            return orjson.loads(data)
        except orjson.JSONDecodeError:  # It holds a lone surrogate.
            return json.loads(data)


class Blobs:
    """Writes to the first folder, and reads from any."""

    def __init__(self, *folders: Path) -> None:
        self.folders = folders

    def put(self, data: bytes) -> str:
        """Even if another folder has it, where it may be some other run's, and go with that."""
        digest = content_digest(data)
        if not (self.folders[0] / digest).exists():
            disk.replace(self.folders[0] / digest, disk.seal(data))
        return digest

    def find(self, digest: str) -> Path | None:
        paths = (folder / digest for folder in self.folders) if digest.isalnum() else ()
        return next((path for path in paths if path.exists()), None)

    def get(self, digest: str) -> bytes:
        if path := self.find(digest):
            return disk.read_sealed(path)
        raise RunopsyError(f"The checkpoint object {digest} is missing; `runopsy check` lists what is affected.")

    def put_json(self, value: Any) -> str:
        """A journal names a manifest, so one that is shared stays."""
        digest = content_digest(data := manifest_json(value))
        return digest if self.find(digest) else self.put(data)

    def get_json(self, digest: str) -> Any:
        return parse_manifest_json(self.get(digest))
