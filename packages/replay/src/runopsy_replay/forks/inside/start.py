"""A fork's process: connects the seams to the owner before any of the user's code runs."""

import atexit
import base64
import contextlib
import faulthandler
import functools
import importlib.util
import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.recording import hooks
from runopsy_adapter.recording.attached import on_uncaught
from runopsy_adapter.seams import audit, stdin, terminal
from runopsy_adapter.seams.sql.remote import ScratchRoute, routes
from runopsy_adapter.usercode import SourceLog
from runopsy_core import disk
from runopsy_core.settings import Settings
from runopsy_replay.forks.inside import children, network, sqlite_guard
from runopsy_replay.forks.inside.remote import RemoteHandler
from runopsy_replay.forks.protocol import NOTES, STACKS, ChildConfig, Environment, ScratchDatabases, read_config

at_exit = contextlib.ExitStack()
# Registered before any library is imported, so it runs last: after their exit handlers and the program's.
atexit.register(at_exit.close)


def attach(config_path: str, once_guarded: Callable[[], None] = lambda: None) -> RemoteHandler:
    """For a recorded command: called at the start-up of its Python process."""
    remote = prepare(read_config(config_path), once_guarded)
    stdin.install()
    terminal.pretend(remote.briefing["terminal"])
    on_uncaught(functools.partial(remote.note, "error"))
    return remote


def prepare(config: ChildConfig, once_guarded: Callable[[], None]) -> RemoteHandler:
    try:
        remote = RemoteHandler(config, Settings(None, config["settings"], Path.cwd()).redactor())
    except calls.Halt:
        print("runopsy: a fork gates one Python process, so this second one may not run.", file=sys.stderr)
        os._exit(3)
    sys.path[:] = [entry if "site-packages" in entry else remote.relocation.to_actual(entry) for entry in sys.path]
    sqlite_guard.watch_databases(lambda path: remote.request("may_write", path=path))
    stacks = os.open(Path(config["scratch"], NOTES, STACKS), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    faulthandler.register(signal.SIGURG, disk.out_of_the_way(stacks))
    audit.watch_unaudited()
    hooks.install()
    network.install(remote, has_own_network=config["has_own_network"])
    children.install(remote)
    once_guarded()
    if not config["has_own_network"]:
        _die_with_owner(remote)
    if staged := remote.briefing["staged_code"]:
        _swap_on_import(remote, set(staged))
    _silence_halts(remote)
    at_exit.callback(_finish, remote)
    if config["environment"]:
        _set_environment(config["environment"])
    if config["databases"]:
        _use_databases(config["databases"], remote.briefing["recorded_at"])
    calls.handle_whole_process(remote)
    return remote


def _die_with_owner(remote: RemoteHandler) -> None:
    """Without the sandbox, nothing else ends a fork whose owner was killed."""

    def watch() -> None:
        try:
            remote.request_aside("watch")
        finally:
            os.killpg(0, signal.SIGKILL)

    with calls.unrecorded():
        threading.Thread(target=watch, name="runopsy-watch", daemon=True).start()


def _swap_on_import(remote: RemoteHandler, staged: set[str]) -> None:
    get_code = SourceFileLoader.get_code

    def get_todays_code(loader: SourceFileLoader, name: str) -> Any:
        if loader.path in staged:
            staged.remove(loader.path)
            remote.request("swap_code", path=loader.path)
        return get_code(loader, name)

    SourceFileLoader.get_code = get_todays_code  # type: ignore[assignment]


def _silence_halts(remote: RemoteHandler) -> None:
    """Once the gate is shut, tracebacks only say how the program took it. The owner tells the user why."""

    def quiet(hook: Any) -> Any:
        return lambda *args: None if remote.has_stopped else hook(*args)

    sys.excepthook, sys.unraisablehook = quiet(sys.excepthook), quiet(sys.unraisablehook)
    threading.excepthook = quiet(threading.excepthook)


def _finish(remote: RemoteHandler) -> None:
    with calls.unrecorded(), contextlib.suppress(calls.Halt):
        if os.getpid() == remote.process:
            sources = SourceLog()
            sources.refresh()
            remote.note("code", sources.digests)
            remote.close()


def _set_environment(given: Environment) -> None:
    """A bundle's variables take effect inside the isolation, never outside it."""
    os.environ.update(given["variables"])
    for name, text in given["defaults"].items():
        os.environ.setdefault(name, text)
    time.tzset()
    if given["wsgi"] and importlib.util.find_spec("flask"):
        _lend_instance_folder()
    random.seed(given["seed"])


def _lend_instance_folder() -> None:
    """Flask applications make theirs as they start. Git leaves it out of a checkout, which is read-only here."""
    application = importlib.import_module("flask").Flask
    find, lent = application.auto_find_instance_path, tempfile.mkdtemp()
    application.auto_find_instance_path = lambda app: path if os.path.isdir(path := find(app)) else lent


def _use_databases(given: ScratchDatabases, recorded_at: float) -> None:
    files = {}
    for name, image in given["sqlite"].items():
        descriptor, files[name] = tempfile.mkstemp(suffix=".db")
        with open(descriptor, "wb") as file:
            file.write(base64.b64decode(image))
    route = ScratchRoute(recorded_at, files, tuple(given["unread"]))
    routes.update({dialect: route for dialect, used in (("postgres", given["postgres"]), ("sqlite", files)) if used})
