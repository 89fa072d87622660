"""Opening a user's bundle: it is checked, refused if expired, and logged."""

import getpass
import hashlib
import os
import socket
import time
from collections.abc import Sequence
from pathlib import Path

import orjson

from runopsy_core import disk
from runopsy_core.store.runs import Store
from runopsy_replay.bundles import archive, expiry
from runopsy_replay.bundles.bundle import Bundle

LOG = "openings.jsonl"


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())


def open_bundle(path: str | Path, store: Store, purpose: str, identities: Sequence[str | Path] = ()) -> Bundle:
    """A bundle that is refused leaves nothing behind; one that cannot be logged is not opened."""
    data = archive.load(path)
    bundle = archive.from_bytes(data, str(path), identities)
    expiry.refuse_if_expired(bundle, str(path))
    line = {
        "version": 1,
        "time": expiry.timestamp(time.time()),
        "user": _user(),
        "host": socket.gethostname(),
        "purpose": purpose,
        "file": os.path.abspath(path).encode(errors="replace").decode(),
        "sha256": hashlib.sha256(data).hexdigest(),
        "signature": signature["id"] if (signature := bundle.manifest["signature"]) else None,
    }
    _ = store.key  # Creates a missing store.
    descriptor = disk.open_for_append(store.path / LOG)
    try:
        disk.append(descriptor, orjson.dumps(line) + b"\n")
    finally:
        os.close(descriptor)
    return bundle
