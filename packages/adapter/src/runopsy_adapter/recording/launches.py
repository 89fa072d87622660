"""Which of a command's Python processes is recorded. The journal has one writer, and a fork one gate.

The first takes the run. If it ends without having called a model, a tool or a server, it was a wrapper's helper, and
the next takes its place.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from runopsy_adapter import calls, usercode
from runopsy_adapter.calls import Call, CallContext, Handler, PendingCall
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.writer import JOURNAL, OTHER_PROCESS
from runopsy_core.values.trees import Tree

NOTE = "launch"
AGENT_KINDS = ("model", "tool", "http")
AGENT_SDKS = {
    "claude_agent_sdk": "claude",
    "claude_code_sdk": "claude",
    "openai_codex": "codex",
    "codex_app_server": "codex",
}
"""Libraries whose model calls are made by a child process, with the coding agent that it is."""
OFFSHOOTS, SERVER = "offshoots", "server"
"""Notes: how many requests and jobs were runs of their own, and a server whose requests could not be."""
_ATTACHED, _VACANT, _ADVISED = "attached", "vacant", "advised"
_WORKERS = ("multiprocessing", "billiard", "rq", "celery", "dramatiq", "huey", "arq", "joblib", "loky")
on_model_call: list[Callable[[], None]] = []
"""Told of a model call that is in no request's run and no job's."""


class Attachment(TypedDict):
    """What `record` tells the command's Python processes."""

    store: str
    run: str
    cwd: str
    hashes_only: bool
    start: str | None
    """The digest of the first checkpoint."""
    workspace: str | None
    every_step: bool
    tags: dict[str, str]
    learned: str
    catching_up: Any
    is_worker: NotRequired[bool]
    """Whether a recorded process has started this one."""


def note_offshoot(folder: Path, run_id: str) -> None:
    """In a file beside the journal, since any of the command's processes may do this."""
    with calls.unrecorded(), contextlib.suppress(OSError), open(folder / OFFSHOOTS, "a") as listing:
        listing.write(f"{run_id}\n")


def count_offshoots(folder: Path) -> int:
    with contextlib.suppress(OSError), open(folder / OFFSHOOTS) as listing:
        return sum(1 for _ in listing)
    return 0


def advise_naming_the_job(folder: Path) -> None:
    """Once for the whole command, when a process that it started calls a model."""
    job, frame = "module:function", sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] not in _WORKERS:
        if (module := usercode.user_module_name(frame.f_globals)) and "<" not in frame.f_code.co_qualname:
            job = f"{module.replace('__mp_main__', '__main__')}:{frame.f_code.co_qualname}"
        frame = frame.f_back
    with calls.unrecorded(), contextlib.suppress(OSError):
        (folder / _ADVISED).touch(0o600, exist_ok=False)
        print(
            "runopsy: another process called a model, unrecorded. To make a run of each such job, put this in "
            f'runopsy.toml:\n[agents]\nfunctions = ["{job}"]',
            file=sys.stderr,
            flush=True,
        )


def claim(folder: Path) -> bool:
    """Whether this is the first process to attach to the run."""
    try:
        (folder / _ATTACHED).touch(0o600, exist_ok=False)
    except FileExistsError:
        return False
    return True


def journal_size(folder: Path) -> int:
    return (folder / JOURNAL).stat().st_size


def vacate(folder: Path, size: int, made_calls: bool) -> None:
    """Offer the run to a later process, as it was when its journal had this size."""
    (folder / f"{_VACANT}.new").write_text(f"{size} {int(made_calls)}")
    (folder / f"{_VACANT}.new").rename(folder / _VACANT)


def take_over(folder: Path) -> bool | None:
    """Whether the process that gave way had made calls; None if none has given way."""
    try:
        (folder / _VACANT).rename(folder / _ATTACHED)
    except FileNotFoundError:
        return None
    size, made_calls = map(int, (folder / _ATTACHED).read_text().split())
    os.truncate(folder / JOURNAL, size)
    return bool(made_calls)


class Bystander(Handler):
    """For a process that came second. Its calls are a gap, and if it is an agent it is stopped."""

    leaves_room_for_a_job = True

    def __init__(self, folder: Path, redactor: Redactor) -> None:
        super().__init__()
        self._folder, self.redactor = folder, redactor

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        self.gap("it made a call")
        if call.kind in ("model", "tool"):
            program = os.path.basename(sys.argv[0])
            sys.stdout.flush()
            print(
                f"runopsy: {program} was stopped before it called {call.name}: a run is one Python process, and "
                "another has this one; put `runopsy record --` inside the wrapper, before the agent's own command.",
                file=sys.stderr,
                flush=True,
            )
            os._exit(2)
        return PendingCall(self, call, context.inside)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        os.close(os.open(self._folder / OTHER_PROCESS, os.O_CREAT, 0o600))

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        pass

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        pass

    def fault(self, error: Exception) -> None:
        pass


class Worker(Bystander):
    """For a process that a recorded one started. Outside its requests and jobs, only a model call is a gap."""

    process = 0

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        if call.kind == "model":
            super().gap("it called a model")
            met_model_call()
            advise_naming_the_job(self._folder)
        return PendingCall(self, call, context.inside)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        pass


def met_model_call() -> None:
    for listener in on_model_call[:]:
        listener()
