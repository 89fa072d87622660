"""Attaches each seam and adapter to its library, once that library is imported."""

import functools
import importlib
import os
import sys
import threading
from types import ModuleType

import wrapt

from runopsy_adapter.frameworks import ADAPTERS
from runopsy_adapter.seams import audit, sql, stdin, threads, values
from runopsy_adapter.usercode import user_module_name

ON_IMPORT: dict[str, str] = {
    "httpx": "runopsy_adapter.seams.httpx_seam",
    "httpx2": "runopsy_adapter.seams.httpx_seam",
    "requests": "runopsy_adapter.seams.requests_seam",
    "aiohttp": "runopsy_adapter.seams.aiohttp_seam",
    "redis.client": "runopsy_adapter.seams.redis_seam",
    "redis.asyncio.client": "runopsy_adapter.seams.redis_seam",
    "urllib.request": "runopsy_adapter.seams.urllib_seam",
    "urllib3.connectionpool": "runopsy_adapter.seams.urllib3_seam",
    "http.client": "runopsy_adapter.seams.http_client_seam",
    "botocore.auth": "runopsy_adapter.seams.aws_signing",
    "botocore.crt.auth": "runopsy_adapter.seams.aws_signing",
    "dspy._vendor.lm15.transports": "runopsy_adapter.seams.dspy_seam",
    "subprocess": "runopsy_adapter.seams.processes.popen_seam",
    "asyncio.subprocess": "runopsy_adapter.seams.processes.popen_seam",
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
            stdin.install_input()
            threads.install()
            values.install()
            for library, seam in {**ON_IMPORT, **sql.DRIVERS, **ADAPTERS}.items():
                wrapt.register_post_import_hook(functools.partial(_patch, seam), library)
            importlib.import_module("subprocess")  # Its seam is `os.system`'s too, which needs no import.
        values.rebind_user_imports()


def _is_namesake(library: ModuleType) -> bool:
    """Whether this is the user's own `agents.py` or `mcp/`, and not the library of that name."""
    name = library.__name__.partition(".")[0]
    top = sys.modules.get(name, library)
    file = top.__dict__.get("__file__")
    if file is None:
        return top is library  # A bare folder. Only a library's parent may be one.
    if user_module_name(top.__dict__) is None:
        return False
    if "__path__" not in top.__dict__:
        return True  # Every library that we patch is a package.
    # One that is used from a checkout, or from a copy, still has the marks of a published package.
    is_typed = os.path.exists(os.path.join(os.path.dirname(file), "py.typed"))
    return not (is_typed or "__version__" in top.__dict__ or "version" in top.__dict__)


def _patch(seam: str, library: ModuleType) -> None:
    if _is_namesake(library):
        return
    try:
        importlib.import_module(seam).patch(library)
    except Exception as error:
        # What this seam would have seen now shows as a gap, and in a fork is stopped by the isolation.
        failed[library.__name__] = repr(error)
        if library.__name__ in ADAPTERS:
            from runopsy_adapter.frameworks.function_tools import warn_of_version

            warn_of_version(library.__name__, error)
        else:
            print(f"runopsy: cannot attach to this version of {library.__name__} ({error!r}).", file=sys.stderr)
