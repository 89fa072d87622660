"""Gets the recorder into the Python processes that a recorded one starts to work for it.

Those are the children that `multiprocessing` spawns, and the copy of itself that a reloader starts.
"""

import contextlib
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from runopsy_adapter import boot, calls
from runopsy_adapter.recording.wrapping import wrap_on_import

_ATTACH = "runopsy_adapter.recording.attached"


def install(argument: str) -> None:
    """Each such child calls `attached.attach(argument)`."""
    wrap_on_import("multiprocessing.util:spawnv_passfds", functools.partial(_spawn, argument))
    start = subprocess.Popen.__init__
    own_program = sys.orig_argv[len(sys.orig_argv) - len(sys.argv) :]

    @functools.wraps(start)
    def start_attached(popen: Any, *args: Any, **options: Any) -> None:
        if not (options.get("env") and args and _is_a_copy(args[0], own_program) and _is_reloading(options["env"])):
            return start(popen, *args, **options)
        with calls.unrecorded():
            return start(popen, *args, **{**options, "env": boot.attaching(options["env"], _ATTACH, argument)})

    subprocess.Popen.__init__ = start_attached  # type: ignore[assignment,method-assign]


def _is_reloading(environment: Any) -> bool:
    """Werkzeug and Django mark their copies so."""
    return "WERKZEUG_RUN_MAIN" in environment or "RUN_MAIN" in environment


def _is_a_copy(argv: Any, own_program: list[str]) -> bool:
    return isinstance(argv, list) and argv[len(argv) - len(own_program) + 1 :] == own_program[1:]


def _spawn(argument: str, spawn: Any, instance: Any, args: Any, kwargs: Any) -> Any:
    is_a_tracker = "resource_tracker" in os.fsdecode(args[1][-1])
    with contextlib.nullcontext() if is_a_tracker else _exported(boot.attaching(os.environ, _ATTACH, argument)):
        return spawn(*args, **kwargs)


@contextlib.contextmanager
def _exported(environment: dict[str, str]) -> Iterator[None]:
    """`multiprocessing` takes no environment, so the child gets the process's. `os.environ` stays as it was."""
    changed = [name for name, value in environment.items() if os.environ.get(name) != value]
    for name in changed:
        os.putenv(name, environment[name])
    try:
        yield
    finally:
        for name in changed:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)
