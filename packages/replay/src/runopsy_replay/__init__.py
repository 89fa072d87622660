"""Record an agent run, then fork it at any step with one change, without repeating a side effect.

The names in `__all__` are the public interface. Each loads on first use, so that importing this
package costs a recorded program next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runopsy_adapter.recording.agents import agent
    from runopsy_adapter.tags import tag
    from runopsy_adapter.tools import tool
    from runopsy_core.errors import Refused, RunopsyError
    from runopsy_core.run.model import Step
    from runopsy_core.store.runs import Run
    from runopsy_replay.api import blame, diff, execute, experiment, load, plan, runs, verify
    from runopsy_replay.capture.asgi import CaptureASGI
    from runopsy_replay.capture.policy import Capture
    from runopsy_replay.capture.wsgi import CaptureWSGI
    from runopsy_replay.effects.commands import classify_command
    from runopsy_replay.effects.names import classify
    from runopsy_replay.planning.changes import Args, Code, Error, File, Message, Model, Resample, Result, System
    from runopsy_replay.planning.plan import Plan

__version__ = "0.3.0"
__all__ = [
    "Args",
    "Capture",
    "CaptureASGI",
    "CaptureWSGI",
    "Code",
    "Error",
    "File",
    "Message",
    "Model",
    "Plan",
    "Refused",
    "Resample",
    "Result",
    "Run",
    "RunopsyError",
    "Step",
    "System",
    "agent",
    "blame",
    "classify",
    "classify_command",
    "diff",
    "execute",
    "experiment",
    "load",
    "plan",
    "runs",
    "tag",
    "tool",
    "verify",
]

_HOMES = {
    "runopsy_adapter.recording.agents": "agent",
    "runopsy_adapter.tags": "tag",
    "runopsy_adapter.tools": "tool",
    "runopsy_core.errors": "Refused RunopsyError",
    "runopsy_core.run.model": "Step",
    "runopsy_core.store.runs": "Run",
    "runopsy_replay.api": "blame diff execute experiment load plan runs verify",
    "runopsy_replay.capture.asgi": "CaptureASGI",
    "runopsy_replay.capture.policy": "Capture",
    "runopsy_replay.capture.wsgi": "CaptureWSGI",
    "runopsy_replay.effects.commands": "classify_command",
    "runopsy_replay.effects.names": "classify",
    "runopsy_replay.planning.changes": "Args Code Error File Message Model Resample Result System",
    "runopsy_replay.planning.plan": "Plan",
}


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names.split():
                from runopsy_core.errors import RunopsyError, platform_refusal
                from runopsy_core.own_imports import own_imports

                if module != RunopsyError.__module__ and (refusal := platform_refusal()):
                    raise RunopsyError(refusal)
                with own_imports():
                    value = globals()[name] = getattr(importlib.import_module(module), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
