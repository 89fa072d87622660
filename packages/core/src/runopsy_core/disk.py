"""The two ways a store writes: appending whole records, and replacing a sealed file atomically."""

import fcntl
import os
import threading
from pathlib import Path

from blake3 import blake3

from runopsy_core.errors import RunopsyError
from runopsy_core.own_imports import own_module

_SEAL = b"RRS1"
_FIRST_OWN_DESCRIPTOR = 128
sync = getattr(os, "fdatasync", os.fsync)
write_some = os.write  # Bound before a fork's guard wraps it.


def open_for_append(path: Path) -> int:
    return out_of_the_way(os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600))


def out_of_the_way(descriptor: int) -> int:
    """Move a descriptor that stays open in a user's process. Programs name the low numbers for their own ends."""
    try:
        moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_OWN_DESCRIPTOR)
    except OSError:
        return descriptor
    os.close(descriptor)
    return moved


def append(descriptor: int, data: bytes) -> None:
    written = write_some(descriptor, data)
    while written < len(data):
        written += write_some(descriptor, data[written:])


def replace(path: Path, data: bytes) -> None:
    temporary = f"{path}.{os.getpid()}-{threading.get_ident()}.tmp"
    try:
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    except FileNotFoundError:
        make_folder(path.parent)
        descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
    try:
        append(descriptor, data)
        os.replace(temporary, path)
    except OSError:
        os.unlink(temporary)
        raise
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Like `mkdir -p`, but the parents are owner-only too."""
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(0o700, exist_ok=True)


def seal(data: bytes) -> bytes:
    """Compress, and add a format mark and a checksum."""
    packed: bytes = own_module("zstandard").compress(data, 3)
    return _SEAL + blake3(packed).digest(8) + packed


def read_sealed(path: Path) -> bytes:
    data = path.read_bytes()
    if data[:4] != _SEAL or blake3(data[12:]).digest(8) != data[4:12]:
        raise RunopsyError(f"{path} is damaged, or of a newer format; `runopsy check` lists what is affected.")
    content: bytes = own_module("zstandard").decompress(data[12:])
    return content


def remove_tree(path: Path) -> None:
    """Remove a folder even where a tool left parts of it read-only."""
    import shutil

    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        for folder, children, _ in os.walk(path):
            for child in (os.path.join(folder, name) for name in children):
                if not os.path.islink(child):
                    os.chmod(child, 0o700)
        shutil.rmtree(path)
