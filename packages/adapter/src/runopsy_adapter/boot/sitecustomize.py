"""Python runs this at start-up when `runopsy` has put this folder on PYTHONPATH.

It attaches the recorder or the replayer before any of the user's code, then steps aside. It must load on any Python 3,
and leaves no module loaded that the program might have one of its own for.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

_LOADED_BEFORE_US = frozenset(sys.modules)
_LAUNCHERS = ("poetry", "pipenv", "pdm", "hatch", "conda", "pipx", "tox", "nox", "uv")
_OLDEST = (3, 11)
_ACTS = ("socket.connect", "subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")


class _OtherRelease(ImportError):
    """The program's environment holds another release of ours than the command's."""


class _Order:
    """What `boot.attaching` wrote."""

    def __init__(self, text: str) -> None:
        self.module, self.cache_tag, self.packages, self.python, self.dependencies, rest = text.split("\n", 5)
        self.launches, self.only, self.argument = rest.split("\n", 2)
        self.is_recording = self.module.startswith("runopsy_adapter")


class _Lender:
    """An entry of `sys.path` that gives our dependencies to us alone.

    The program must not find the other packages installed beside us: libraries act on what they can import.
    """

    def __init__(self, folders: "list[str]") -> None:
        self._folders = folders

    def join_path(self) -> None:
        entry = os.path.join(self._folders[0], "(lent by runopsy)")
        sys.path_importer_cache[entry] = self
        sys.path.append(entry)

    def find_spec(self, name: str, target: object = None) -> "ModuleSpec | None":
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
            frame = frame.f_back
        is_ours = str(frame.f_globals.get("__file__")).startswith(tuple(f"{folder}/" for folder in self._folders))
        return PathFinder.find_spec(name, self._folders) if is_ours or name.startswith("runopsy_") else None


def _start() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    text = os.environ.get("RUNOPSY_ATTACH")
    if text and os.path.basename((getattr(sys, "argv", None) or [""])[0]) not in _LAUNCHERS:
        del os.environ["RUNOPSY_ATTACH"]
        rest = [folder for folder in os.environ.pop("PYTHONPATH", "").split(os.pathsep) if folder not in (here, "")]
        if rest:
            os.environ["PYTHONPATH"] = os.pathsep.join(rest)
        order = _Order(text)
        try:
            launch = _count_launch(order.launches) if order.launches else ""
            if order.only in ("", launch):
                _attach(order, launch)
        except Exception as error:
            _refuse(order, error)
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError:
        sys.modules["sitecustomize"] = ours


def _count_launch(folder: str) -> str:
    """Names this process among those of a wrapper: by its script or module, and by how many of that name came first."""
    program = (getattr(sys, "argv", None) or [""])[0]
    words = getattr(sys, "orig_argv", [])
    name = words[-len(sys.argv)] if program == "-m" and words else os.path.basename(program)
    number = 1
    while True:
        launch = f"{ascii(name[:60])[1:-1].replace('/', '_')}#{number}"
        try:
            os.close(os.open(f"{folder}/launch-{launch}", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            number += 1
        else:
            return launch


def _attach(order: _Order, launch: str) -> None:
    if sys.version_info < _OLDEST:
        raise ImportError("it is older than Python 3.11")
    from importlib.util import find_spec

    if installed := find_spec("runopsy_adapter"):
        _require_our_release(os.path.dirname(os.path.dirname(installed.origin or "")), order)
    else:
        compiled = [] if order.cache_tag == sys.implementation.cache_tag else [_dependencies(order)]
        _Lender(compiled + order.packages.split(os.pathsep)).join_path()
    from runopsy_core.own_imports import own_imports

    with own_imports(_LOADED_BEFORE_US):
        vars(__import__("runopsy_adapter.boot", fromlist=["this_launch"]))["this_launch"] = launch
        __import__(order.module, fromlist=["attach"]).attach(order.argument)


def _require_our_release(folder: str, order: _Order) -> None:
    """The command and the program's own copy of us write one journal, so they must be alike."""
    if folder in order.packages.split(os.pathsep):
        return
    theirs, ours = _release_in([folder, *sys.path]), _release_in(order.packages.split(os.pathsep))
    if theirs != ours:
        named = f"runopsy-replay {theirs[0]}" if theirs[0] not in ("", ours[0]) else "another release of runopsy-replay"
        raise _OtherRelease(f"it has {named}, and the `runopsy` command is {ours[0]}")


def _release_in(folders: "list[str]") -> "tuple[str, str]":
    """Its version, and its copy of this file, which tells a build between two releases from the first."""

    def text_of(name: str) -> str:
        for path in filter(os.path.isfile, (os.path.join(folder, name) for folder in folders)):
            with open(path, encoding="utf-8") as file:
                return file.read()
        return ""

    version = text_of("runopsy_replay/__init__.py").partition('__version__ = "')[2].partition('"')[0]
    return version, text_of("runopsy_adapter/boot/sitecustomize.py")


def _dependencies(order: _Order) -> str:
    """Some of ours are compiled, so each version of Python needs its own copy."""
    folder = f"{order.dependencies}/{sys.implementation.cache_tag}{sys.abiflags}"
    if not os.path.isdir(folder) and order.is_recording:
        installer = os.path.join(os.path.dirname(__file__), "dependencies.py")
        os.spawnv(os.P_WAIT, order.python, [order.python, "-P", installer, sys.executable, folder])
    if not os.path.isdir(folder):
        raise ImportError(f"runopsy's dependencies for this version of Python are not in {folder}")
    return folder


def _refuse(order: _Order, error: Exception) -> None:
    """A fork never runs without its gate, and an agent that was to be recorded does not act unrecorded."""
    is_old = sys.version_info < _OLDEST
    remedy = "run it on Python 3.11 or later" if is_old else "install runopsy-replay there"
    if isinstance(error, _OtherRelease):
        remedy = "install one release in both, or run that environment's own `runopsy`"

    def stop() -> None:
        print(f"runopsy: cannot attach to {sys.executable} ({error}), so it was stopped; {remedy}.", file=sys.stderr)
        sys.stderr.flush()
        os._exit(2)

    if order.is_recording and order.launches and hasattr(sys, "addaudithook"):
        # It may be only a wrapper's helper, which can go on for as long as it reaches for nothing.
        sys.addaudithook(lambda event, _: stop() if event in _ACTS else None)
    else:
        stop()


_start()
