"""Gets us into the first Python process of a command."""

import os
import sys
from collections.abc import Mapping


def package_folders() -> list[str]:
    """Where this package and its dependencies are imported from."""
    import orjson

    modules = [*map(sys.modules.get, ("runopsy_core", "runopsy_adapter", "runopsy_replay")), orjson]
    files = [module.__file__ for module in modules if module and module.__file__]
    return list(dict.fromkeys(os.path.dirname(os.path.dirname(file)) for file in files))


def attaching(environment: Mapping[str, str], module: str, argument: str) -> dict[str, str]:
    """An environment whose first Python process calls `module.attach(argument)` at start-up."""
    order = (module, sys.implementation.cache_tag, os.pathsep.join(package_folders()), argument)
    path = filter(None, (os.path.dirname(__file__), environment.get("PYTHONPATH")))
    return {
        **environment,
        "RUNOPSY_ATTACH": "\n".join(order),
        "PYTHONPATH": os.pathsep.join(path),
    }
