"""The warm parent's process. It only loads libraries and forks; the user's code runs in its grandchildren."""

import atexit
import contextlib
import gc
import json
import os
import runpy
import select
import signal
import socket
import sys
import tempfile
import threading
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import NoReturn

from runopsy_adapter import boot, calls, usercode
from runopsy_adapter.recording import hooks
from runopsy_core.run.records import called_function
from runopsy_replay.drivers import function
from runopsy_replay.forks.inside import start
from runopsy_replay.forks.protocol import NOTES, read_config
from runopsy_replay.forks.warm.imports import Preloads, WarmOrder
from runopsy_replay.forks.warm.join import greeting_from, join
from runopsy_replay.isolation.kernel.enter import enter


def main(descriptor: str) -> None:
    line = socket.socket(fileno=int(descriptor))
    line.sendall(b".")
    hooks.install()
    preloads = Preloads()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(line, 1, 3)[1]:
        with open(descriptors[0], "rb") as letter:
            request, modules, variables = json.load(letter)
        preloads.load(modules, variables)
        gc.freeze()  # A collection in a child would copy every page of ours.
        if os.fork() == 0:
            try:
                line.close()
                _supervise(request, preloads, socket.socket(fileno=descriptors[1]), descriptors[2])
            finally:
                os._exit(1)
        os.close(descriptors[1])
        os.close(descriptors[2])
    os._exit(0)


def _supervise(request: WarmOrder, preloads: Preloads, placeholder: socket.socket, receipt: int) -> None:
    """Start the program beside its placeholder, and end each when the other ends."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    process = greeting_from(placeholder)
    handle = os.pidfd_open(process)
    for stream in (1, 2):
        pipe = os.open(f"/proc/{process}/fd/{stream + 2}", os.O_WRONLY)
        os.dup2(pipe, stream)
        os.close(pipe)
    if request["sandboxed"]:
        join(process, handle)
    if (program := os.fork()) == 0:
        placeholder.close()
        os.close(handle)
        os.setsid()
        _become(request, preloads, receipt)
    os.close(receipt)
    select.select([handle, os.pidfd_open(program)], [], [])
    for kill in (os.kill, os.killpg):
        with contextlib.suppress(ProcessLookupError):
            kill(program, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(program, 0)[1])
    placeholder.sendall(b"%d\n" % (code if code >= 0 else 128 - code))


def _become(request: WarmOrder, preloads: Preloads, receipt: int) -> NoReturn:
    """Take on what a new interpreter would have had, and run the program."""
    config, words = read_config(request["config"]), request["program"]
    os.chdir(request["cwd"])
    env, extra = _without_boot(request["env"])
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.path[:0] = map(os.path.abspath, extra)
    first = [os.getcwd() if words[0] == "-m" else os.path.dirname(os.path.realpath(words[0]))] if words else []
    called = called_function(config["entry"])
    if preloads.is_shadowed_in([*first, *extra, *(called.get("path", ()) if called else ())]):
        os._exit(1)
    os.write(receipt, b".")
    os.close(receipt)
    if request["watch"]:
        enter(request["watch"])
    start.at_exit.callback(_report, preloads, Path(config["scratch"], NOTES), env)
    try:
        if words:
            start.attach(request["config"], preloads.catch_up)
            sys.path[:0] = [] if os.environ.get("PYTHONSAFEPATH") else first
            _run_main(words)
        else:
            function.main(request["config"], preloads.catch_up)
        code = 0
    except BaseException as error:
        code = _exit_code(error)
    _finalise(code)


def _without_boot(env: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """The environment as our `sitecustomize` leaves it, and the folders of its PYTHONPATH."""
    folders = env.get("PYTHONPATH", "").split(os.pathsep)
    folders = [folder for folder in folders if folder not in ("", os.path.dirname(boot.__file__))]
    kept = {name: value for name, value in env.items() if name not in ("RUNOPSY_ATTACH", "PYTHONPATH")}
    return kept | ({"PYTHONPATH": os.pathsep.join(folders)} if folders else {}), folders


def _run_main(words: list[str]) -> None:
    module = sys.modules["__main__"] = type(sys)("__main__")
    sys.orig_argv = [sys.executable, *words]
    if words[0] == "-m":
        sys.argv[:] = ["-m", *words[2:]]
        runpy._run_module_as_main(words[1])  # type: ignore[attr-defined]  # What `python -m` itself calls.
    else:
        sys.argv[:], file = words, os.path.join(os.getcwd(), words[0])
        vars(module).update(__file__=file, __loader__=SourceFileLoader("__main__", file), __cached__=None)
        vars(module).update(__builtins__=sys.modules["builtins"], __annotations__={})
        exec(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True), vars(module))


def _exit_code(error: BaseException) -> int:
    if not isinstance(error, SystemExit):
        sys.excepthook(type(error), error, error.__traceback__)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    if error.code is None or isinstance(error.code, int):
        return (error.code or 0) & 255
    print(error.code, file=sys.stderr)
    return 1


def _report(preloads: Preloads, scratch: Path, env: dict[str, str]) -> None:
    with calls.unrecorded():
        preloads.report(scratch, env)


def _finalise(code: int) -> NoReturn:
    """End as the interpreter does, but without taking the libraries apart."""
    try:
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
        # Dropping the user's modules closes, and so flushes, the files that they left open.
        for module in list(usercode.user_modules()):
            for name in [name for name, value in vars(module).items() if hasattr(type(value), "__del__")]:
                setattr(module, name, None)
            sys.modules.pop(module.__name__, None)
        gc.collect()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)
