"""A fork's process: puts the replayer and the guard in place before any of the user's code."""

import atexit
import contextlib
import importlib
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runopsy_adapter import calls, seams
from runopsy_adapter.attached import claim, on_uncaught
from runopsy_adapter.seams import stdin
from runopsy_adapter.usercode import SourceLog
from runopsy_adapter.workspace import WorkspaceTracker, ignore_patterns
from runopsy_core.blobs import Blobs
from runopsy_core.learned import report_learned
from runopsy_core.model import Run
from runopsy_core.settings import Settings
from runopsy_core.snapshots import Scanner, read_delta
from runopsy_core.store import Store
from runopsy_core.writer import RunWriter
from runopsy_replay.execution import network, todays_code
from runopsy_replay.execution.file_tape import FileTape
from runopsy_replay.execution.guard import Guard
from runopsy_replay.execution.job import Job
from runopsy_replay.execution.link import Link
from runopsy_replay.execution.relocation import Relocation
from runopsy_replay.execution.replayer import Replayer

once_guarded: list[Callable[[], None]] = []
at_exit = contextlib.ExitStack()
# Registered before any library is imported, so it runs last: after their exit handlers and the program's.
atexit.register(at_exit.close)


def attach(job_path: str) -> None:
    """For a recorded command: called at the start-up of its Python process."""
    replayer = prepare(Job.model_validate_json(Path(job_path).read_bytes()))
    stdin.install()
    writer = replayer.writer
    on_uncaught(lambda error: writer.write({"t": "note", "key": "error", "v": writer.payload(error)}))


def prepare(job: Job) -> Replayer:
    store = Store(job.store)
    folder = store.run_folder(job.run)
    if not claim(folder):
        print("runopsy: a fork gates one Python process, so this second one may not run.", file=sys.stderr)
        os._exit(3)
    settings = Settings(None, job.settings, Path.cwd())
    writer = RunWriter(folder, settings.redactor())
    report_learned(writer.redactor, job.scratch)
    source = store.load(job.order.run)
    link = Link(f"{job.scratch}/broker")
    guard = Guard(job, None if job.order.isolation == "sandbox" else job.order.home or source.header.workspace)
    tracker, files = _workspace(job, source, writer, settings)
    relocation = Relocation(source.header.workspace, job.workspace)
    replayer = Replayer(
        writer,
        source,
        job.order,
        workspace=tracker,
        files=files,
        relocation=relocation,
        guard=guard,
        link=link,
        can_ask=job.can_ask,
    )
    sys.path[:] = [entry if "site-packages" in entry else relocation.to_actual(entry) for entry in sys.path]
    guard.watch_databases()
    seams.install()
    network.install(guard, link)
    for callback in once_guarded:
        callback()
    network.start_relays(job.relays, link)
    if not guard.sandboxed:
        link.die_with_parent()
    _silence_halts(replayer)
    at_exit.callback(_finish, replayer)
    for module, argument in job.plugins:
        importlib.import_module(module).prepare(job, replayer, argument)
    calls.handle_whole_process(replayer)
    return replayer


def _workspace(
    job: Job, source: Run, writer: RunWriter, settings: Settings
) -> tuple[WorkspaceTracker | None, FileTape | None]:
    if job.workspace is None or job.start is None:
        return None, None
    scratch, blobs = Path(job.scratch), Blobs(writer.folder / "objects", *source.blobs.folders)
    scanner = Scanner(
        Path(job.workspace), None, writer.redactor, skip=scratch / "store", ignore=ignore_patterns(settings)
    )
    scanner.lent.update(job.lent)
    every_step = source.header.checkpoints == "steps"
    tracker = WorkspaceTracker.resume(scanner, writer, read_delta(blobs, job.start), scratch / "index", every_step)
    if (scratch / "code").is_dir():
        todays_code.swap_on_import(scratch / "code", tracker, blobs)
    return tracker, FileTape(source, tracker, blobs, scratch / "later")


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
