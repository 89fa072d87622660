"""Attaches each seam and adapter to its library, once that library is imported."""

import functools
import importlib
import sys
import threading
from types import ModuleType

import wrapt

from runopsy_adapter.frameworks import ADAPTERS
from runopsy_adapter.seams import audit, sql, threads, values

ON_IMPORT: dict[str, str] = {
    "httpx": "runopsy_adapter.seams.httpx_seam",
    "httpx2": "runopsy_adapter.seams.httpx_seam",
    "requests": "runopsy_adapter.seams.requests_seam",
    "aiohttp": "runopsy_adapter.seams.aiohttp_seam",
    "urllib.request": "runopsy_adapter.seams.urllib_seam",
    "multiprocessing.process": "runopsy_adapter.seams.multiprocessing_seam",
}
"""A library's module -> ours, whose `patch(module)` is called once that library is imported."""

failed: dict[str, str] = {}
_lock = threading.RLock()
_installed = False


def install() -> None:
    global _installed
    with _lock:
        if not _installed:
            _installed = True
            audit.install()
            threads.install()
            values.install()
            for library, seam in {**ON_IMPORT, **sql.DRIVERS, **ADAPTERS}.items():
                wrapt.register_post_import_hook(functools.partial(_patch, seam), library)
        values.rebind_user_imports()


def _patch(seam: str, library: ModuleType) -> None:
    try:
        importlib.import_module(seam).patch(library)
    except Exception as error:
        # What this seam would have seen now shows as a gap, and in a fork is stopped by the isolation.
        failed[library.__name__] = repr(error)
        print(f"runopsy: cannot attach to this version of {library.__name__} ({error!r}).", file=sys.stderr)
