"""Our own work is recorded too: each stage is a call, in a run of kind `stages`."""

import contextlib
import enum
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from runopsy_adapter import calls
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.recording.agents import function_entry
from runopsy_adapter.recording.session import Session
from runopsy_adapter.tools import ToolSpec, call_tool
from runopsy_core.errors import Refused
from runopsy_core.run.records import FunctionEntry
from runopsy_replay.operations.project import Project

R = TypeVar("R")


class Program(enum.StrEnum):
    """What a stored run of stages calls its program. These are names, and stay whatever moves."""

    PLAN = "runopsy_replay.proposing:plan_again"
    APPLY = "runopsy_replay.applying:apply_again"
    SAMPLE = "runopsy_replay.experiments.running:run_again"
    FIX = "runopsy_replay.fix.pipeline:fix_again"


def stages_entry(program: Program, folder: Path, args: Keywords) -> FunctionEntry:
    return {**function_entry(stages_entry, (), args), "target": program.value, "cwd": str(folder)}


def already_spent(**_: object) -> NoReturn:
    """Stands in for a stage that needs an approval, when its run is forked."""
    raise Refused("A reused approval authorises nothing; make a new plan and apply that.")


def stage(name: str, effect: str, perform: Callable[..., R], /, **args: Any) -> R:
    """Call `perform(**args)` as a step. Its arguments and result are recorded, so keep them small."""
    return call_tool(ToolSpec(name, effect, kind="stage"), lambda: args, lambda changes: perform(**args | changes))


class Stages:
    id = ""
    output: Any = None


@contextlib.contextmanager
def recording_stages(project: Project, title: str, program: Program, /, **args: Any) -> Iterator[Stages]:
    """Record the stages of the block. A fork of that run calls `program(**args)`, which must make the same ones."""
    stages, context = Stages(), calls.current()
    if context is not None and context.handler is not None and context.handler.replaying:
        yield stages
        return
    with calls.unrecorded():
        entry = stages_entry(program, project.folder, args)
        session = Session("stages", title, entry, store=project.store, settings=project.settings)
    stages.id = session.writer.id
    try:
        with session:
            yield stages
    except BaseException as error:
        session.end(error=error)
        raise
    session.end(stages.output)
