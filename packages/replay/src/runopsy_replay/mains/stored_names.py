"""Runs of our own stages name our functions and types as the first release had them. This finds today's."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runopsy_core.decoding import former_names
from runopsy_replay.operations.stages import Program


def stage_program(target: str) -> Callable[..., Any] | None:
    if target not in list(Program):
        return None
    from runopsy_replay.experiments.running import run_again
    from runopsy_replay.fix.pipeline import fix_again
    from runopsy_replay.operations.applying import apply_again
    from runopsy_replay.operations.proposing import plan_again
    from runopsy_replay.planning.host_state import HostState

    former_names["runopsy_replay.planning.machine:Machine"] = HostState
    programs: dict[str, Callable[..., Any]] = {
        Program.PLAN: functools.partial(plan_again, Path.cwd()),
        Program.APPLY: apply_again,
        Program.SAMPLE: run_again,
        Program.FIX: fix_again,
    }
    return programs[target]
