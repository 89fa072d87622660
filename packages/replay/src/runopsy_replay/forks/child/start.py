"""A fork's process: puts the replayer and the guard in place before any of the user's code."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.recording import hooks
from runopsy_adapter.recording.attached import on_uncaught
from runopsy_adapter.recording.launches import claim
from runopsy_adapter.seams import audit, stdin, terminal
from runopsy_adapter.usercode import SourceLog
from runopsy_core.secret_channel import report_learned
from runopsy_core.settings import Settings
from runopsy_core.store import Store
from runopsy_core.writer import OTHER_PROCESS, RunWriter
from runopsy_replay.forks.child import network, sqlite_guard, surroundings
from runopsy_replay.forks.child.broker_client import BrokerClient
from runopsy_replay.forks.child.fork_replayer import ForkReplayer
from runopsy_replay.forks.child.guard import Guard
from runopsy_replay.forks.protocol import ChildConfig
from runopsy_replay.forks.workspace_tape import open_tape
from runopsy_replay.replaying.replayer import Replayer

at_exit = contextlib.ExitStack()
# Registered before any library is imported, so it runs last: after their exit handlers and the program's.
atexit.register(at_exit.close)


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
        surroundings.set_environment(config.environment)
    if config.databases:
        surroundings.use_databases(config.databases, source.lineage[-1].header)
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
