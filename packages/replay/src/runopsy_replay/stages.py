"""Our own work is recorded too: each stage is a call, in a run of kind `stages`."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from runopsy_adapter import calls
from runopsy_adapter.agents import function_entry
from runopsy_adapter.session import Session
from runopsy_adapter.tools import ToolSpec, call_tool
from runopsy_core.store import Store

R = TypeVar("R")


def stage(name: str, effect: str, perform: Callable[..., R], /, **args: Any) -> R:
    """Call `perform(**args)` as a step. Its arguments and result are recorded, so keep them small."""
    return call_tool(ToolSpec(name, effect, kind="stage"), lambda: args, lambda changes: perform(**args | changes))


class Stages:
    id = ""
    output: Any = None


@contextlib.contextmanager
def recording_stages(store: Store, title: str, entry: Callable[..., Any], /, **args: Any) -> Iterator[Stages]:
    """Record the stages of the block. A fork of that run calls `entry(**args)`, which must make the same ones."""
    stages, position = Stages(), calls.current()
    if position is not None and position.handler is not None and position.handler.replaying:
        yield stages
        return
    with calls.unrecorded():
        session = Session("stages", title, function_entry(entry, (), args), store=store)
    stages.id = session.writer.id
    try:
        with session:
            yield stages
    except BaseException as error:
        session.end(error=error)
        raise
    session.end(stages.output)
