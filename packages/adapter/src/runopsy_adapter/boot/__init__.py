"""Gets us into the Python processes of a command."""

import os
import sys
import zlib
from collections.abc import Mapping

this_launch = ""
"""This process's name among a wrapper's, which `sitecustomize` sets."""


def package_folders() -> list[str]:
    """Where this package and its dependencies are imported from."""
    import orjson

    modules = [*map(sys.modules.get, ("runopsy_core", "runopsy_adapter", "runopsy_replay")), orjson]
    files = [module.__file__ for module in modules if module and module.__file__]
    return list(dict.fromkeys(os.path.dirname(os.path.dirname(file)) for file in files))


def dependencies_folder() -> str:
    """Where our dependencies are kept for other versions of Python. Each installation of ours has its own."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    installation = zlib.crc32(os.fsencode(__file__))
    return f"{cache}/runopsy/python-{installation:08x}"


def attaching(
    environment: Mapping[str, str], module: str, argument: str, *, launches: str = "", only: str = ""
) -> dict[str, str]:
    """An environment whose Python processes call `module.attach(argument)` at start-up.

    For a wrapper, they count themselves in the folder `launches`. With `only`, just the one of that name attaches.
    """
    ours = (sys.implementation.cache_tag, os.pathsep.join(package_folders()), sys.executable, dependencies_folder())
    order = (module, *ours, launches, only, argument)
    path = filter(None, (os.path.dirname(__file__), environment.get("PYTHONPATH")))
    return {
        **environment,
        "RUNOPSY_ATTACH": "\n".join(order),
        "PYTHONPATH": os.pathsep.join(path),
    }
