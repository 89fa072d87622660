"""Python runs this at start-up when `runopsy` has put this folder on PYTHONPATH.

It attaches the recorder or the replayer before any of the user's code, then steps aside.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_LOADED_BEFORE_US = frozenset(sys.modules)
_LAUNCHERS = ("poetry", "pipenv", "pdm", "hatch", "conda", "pipx", "tox", "nox", "uv")


def _attach() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    order = os.environ.get("RUNOPSY_ATTACH")
    if order and os.path.basename((sys.argv or [""])[0]) not in _LAUNCHERS:
        del os.environ["RUNOPSY_ATTACH"]
        rest = [folder for folder in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if folder not in (here, "")]
        if rest:
            os.environ["PYTHONPATH"] = os.pathsep.join(rest)
        module, version, fallback, argument = order.split("\n", 3)
        try:
            if version == sys.implementation.cache_tag and not _installed():
                _Lender(fallback.split(os.pathsep)).join_path()
            from runopsy_core.own_imports import own_imports

            with own_imports(_LOADED_BEFORE_US):
                __import__(module, fromlist=["attach"]).attach(argument)
        except Exception as error:
            print(
                f"runopsy: cannot attach to {sys.executable} ({error!r}); install runopsy-replay there.",
                file=sys.stderr,
            )
            if not module.startswith("runopsy_adapter"):
                os._exit(2)  # A fork never runs without its gate.
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


class _Lender:
    """An entry of `sys.path` that gives our dependencies to us alone.

    The program must not find the other packages installed beside us: libraries act on what they can import.
    """

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def join_path(self) -> None:
        entry = os.path.join(self._folders[0], "(lent by runopsy)")
        sys.path_importer_cache[entry] = self
        sys.path.append(entry)

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        is_ours = str(frame.f_globals.get("__file__")).startswith(tuple(f"{folder}/" for folder in self._folders))
        return PathFinder.find_spec(name, self._folders) if is_ours or name.startswith("runopsy_") else None


def _installed() -> bool:
    from importlib.util import find_spec

    return find_spec("runopsy_adapter") is not None


_attach()
