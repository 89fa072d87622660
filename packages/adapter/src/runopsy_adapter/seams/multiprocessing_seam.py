"""`multiprocessing` can start a process without raising an audit event, so raise one for it."""

import functools
import sys
from typing import Any


def patch(module: Any) -> None:
    original = module.BaseProcess.start

    @functools.wraps(original)
    def start(self: Any) -> None:
        sys.audit("runopsy.multiprocessing")
        original(self)

    module.BaseProcess.start = start
