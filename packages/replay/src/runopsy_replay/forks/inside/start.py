"""A fork's process: puts the replayer and the guard in place before any of the user's code."""

import atexit
import base64
import contextlib
import importlib.util
import os
import random
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.recording import hooks
from runopsy_adapter.recording.attached import on_uncaught
from runopsy_adapter.recording.launches import claim
from runopsy_adapter.seams import audit, stdin, terminal
from runopsy_adapter.seams.sql.remote import ScratchRoute, routes
from runopsy_adapter.usercode import SourceLog
from runopsy_core.run.model import Header
from runopsy_core.secrets.channel import report_learned
from runopsy_core.settings import Settings
from runopsy_core.store.runs import Store
from runopsy_core.store.writer import OTHER_PROCESS, RunWriter
from runopsy_replay.forks.inside import network, sqlite_guard
from runopsy_replay.forks.inside.broker_client import BrokerClient
from runopsy_replay.forks.inside.fork_replayer import ForkReplayer
from runopsy_replay.forks.inside.guard import Guard
from runopsy_replay.forks.protocol import ChildConfig, Environment, ScratchDatabases
from runopsy_replay.forks.workspace_tape import open_tape
from runopsy_replay.replaying.replayer import Replayer

at_exit = contextlib.ExitStack()
# Registered before any library is imported, so it runs last: after their exit handlers and the program's.
atexit.register(at_exit.close)


def set_environment(given: Environment) -> None:
    os.environ.update(given.variables)
    for name, text in given.defaults.items():
        os.environ.setdefault(name, text)
    time.tzset()
    if given.wsgi and importlib.util.find_spec("flask"):
        _lend_instance_folder()
    random.seed(given.seed)


def _lend_instance_folder() -> None:
    """Flask applications make theirs as they start. Git leaves it out of a checkout, which is read-only here."""
    application = importlib.import_module("flask").Flask
    find, lent = application.auto_find_instance_path, tempfile.mkdtemp()
    application.auto_find_instance_path = lambda app: path if os.path.isdir(path := find(app)) else lent


def use_databases(given: ScratchDatabases, recorded: Header) -> None:
    files = {}
    for name, image in given.sqlite.items():
        descriptor, files[name] = tempfile.mkstemp(suffix=".db")
        with open(descriptor, "wb") as file:
            file.write(base64.b64decode(image))
    route = ScratchRoute(recorded.recorded_at, files, tuple(given.unread))
    routes.update({dialect: route for dialect, used in (("postgres", given.postgres), ("sqlite", files)) if used})


def attach(config_path: str, once_guarded: Callable[[], None] = lambda: None) -> None:
    """For a recorded command: called at the start-up of its Python process."""
    replayer = prepare(ChildConfig.read(config_path), once_guarded)
    stdin.install()
    terminal.pretend(replayer.source.lineage[-1].notes.get(terminal.NOTE))
    on_uncaught(lambda error: replayer.writer.note_payload("error", error))


def prepare(config: ChildConfig, once_guarded: Callable[[], None]) -> Replayer:
    store = Store(config.store)
    folder = store.run_folder(config.run)
    if not claim(folder):
        (folder / OTHER_PROCESS).touch(0o600)
        print("runopsy: a fork gates one Python process, so this second one may not run.", file=sys.stderr)
        os._exit(3)
    settings = Settings(None, config.settings, Path.cwd())
    writer = RunWriter(folder, settings.redactor())
    report_learned(writer.redactor, config.scratch)
    source = store.load(config.spec.run)
    broker = BrokerClient(f"{config.scratch}/broker")
    guard = Guard(config, None if config.spec.isolation == "sandbox" else config.spec.home or source.header.workspace)
    files = open_tape(config, source, writer, settings)
    replayer = ForkReplayer(writer, source, config.spec, files, guard=guard, broker=broker)
    sys.path[:] = [entry if "site-packages" in entry else replayer.relocation.to_actual(entry) for entry in sys.path]
    sqlite_guard.watch_databases(guard.may_write)
    audit.watch_unaudited()
    hooks.install()
    network.install(guard, broker)
    once_guarded()
    network.start_relays(config.relays, broker, replayer.check_relay)
    if not guard.sandboxed:
        broker.die_with_parent()
    _silence_halts(replayer)
    at_exit.callback(_finish, replayer)
    if config.environment:
        set_environment(config.environment)
    if config.databases:
        use_databases(config.databases, source.lineage[-1].header)
    calls.handle_whole_process(replayer)
    return replayer


def _silence_halts(replayer: Replayer) -> None:
    """Once the gate is shut, tracebacks only say how the program took it. The parent tells the user why."""

    def quiet(hook: Any) -> Any:
        return lambda *args: None if replayer.stop else hook(*args)

    sys.excepthook, sys.unraisablehook = quiet(sys.excepthook), quiet(sys.unraisablehook)
    threading.excepthook = quiet(threading.excepthook)


def _finish(replayer: Replayer) -> None:
    with calls.unrecorded(), contextlib.suppress(calls.Halt):
        if os.getpid() == replayer.process:
            sources = SourceLog()
            sources.refresh()
            code = {**replayer.source.notes.get("code", {}), **replayer.relocation.to_recorded(sources.digests)}
            replayer.writer.note("code", code)
            replayer.close()
