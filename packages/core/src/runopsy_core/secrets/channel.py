"""Tells a parent process the secrets that its child has learned, so that it can redact the child's output.

They pass through a named pipe, and so are never on a disk.
"""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path

from runopsy_core import disk
from runopsy_core.secrets.redaction import Redactor

NAME = "learned"


class LearnedSecrets:
    """The parent's end, in a private folder."""

    def __init__(self, folder: Path) -> None:
        os.mkfifo(folder / NAME, 0o600)
        self._descriptor = os.open(folder / NAME, os.O_RDWR | os.O_NONBLOCK)

    def teach(self, redactor: Redactor) -> None:
        with contextlib.suppress(BlockingIOError):
            for line in os.read(self._descriptor, 1 << 20).splitlines():
                with contextlib.suppress(ValueError, TypeError):
                    redactor.learn(*json.loads(line))

    def close(self) -> None:
        os.close(self._descriptor)


def reporter(folder: str) -> Callable[[str, str], None] | None:
    """The child's end, for `Redactor.on_learn`. Past the pipe's 64 kB, secrets are left to the parent's rules."""

    def report(secret: str, placeholder: str) -> None:
        with contextlib.suppress(OSError):
            disk.append(descriptor, json.dumps([secret, placeholder]).encode() + b"\n")

    with contextlib.suppress(OSError):
        descriptor = disk.out_of_the_way(os.open(f"{folder}/{NAME}", os.O_RDWR | os.O_NONBLOCK))
        return report
    return None
