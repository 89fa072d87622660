"""Record an agent run, then fork it at any step with one change, without repeating a side effect.

The names in `__all__` are the public interface. Each loads on first use, so that importing this
package costs a recorded program next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runopsy_adapter.recording.agents import agent as agent
    from runopsy_adapter.tags import tag as tag
    from runopsy_adapter.tools import tool as tool
    from runopsy_core.errors import Refused as Refused
    from runopsy_core.errors import RunopsyError as RunopsyError
    from runopsy_core.run.model import Step as Step
    from runopsy_core.store.runs import Run as Run
    from runopsy_replay.api import blame as blame
    from runopsy_replay.api import diff as diff
    from runopsy_replay.api import execute as execute
    from runopsy_replay.api import experiment as experiment
    from runopsy_replay.api import export as export
    from runopsy_replay.api import import_runs as import_runs
    from runopsy_replay.api import load as load
    from runopsy_replay.api import pack as pack
    from runopsy_replay.api import plan as plan
    from runopsy_replay.api import replay as replay
    from runopsy_replay.api import repro as repro
    from runopsy_replay.api import runs as runs
    from runopsy_replay.api import take as take
    from runopsy_replay.api import verify as verify
    from runopsy_replay.capture.asgi import CaptureASGI as CaptureASGI
    from runopsy_replay.capture.policy import Capture as Capture
    from runopsy_replay.capture.wsgi import CaptureWSGI as CaptureWSGI
    from runopsy_replay.effects.commands import classify_command as classify_command
    from runopsy_replay.effects.names import classify as classify
    from runopsy_replay.effects.verdict import Verdict as Verdict
    from runopsy_replay.experiments.findings import BlameReport as BlameReport
    from runopsy_replay.experiments.findings import ExperimentReport as ExperimentReport
    from runopsy_replay.experiments.plans import BlamePlan as BlamePlan
    from runopsy_replay.experiments.plans import ExperimentPlan as ExperimentPlan
    from runopsy_replay.finding.run_index import RunRow as RunRow
    from runopsy_replay.operations.verifying import Verification as Verification
    from runopsy_replay.planning.changes import Args as Args
    from runopsy_replay.planning.changes import Code as Code
    from runopsy_replay.planning.changes import Error as Error
    from runopsy_replay.planning.changes import File as File
    from runopsy_replay.planning.changes import Message as Message
    from runopsy_replay.planning.changes import Model as Model
    from runopsy_replay.planning.changes import Resample as Resample
    from runopsy_replay.planning.changes import Result as Result
    from runopsy_replay.planning.changes import System as System
    from runopsy_replay.planning.plan import Approval as Approval
    from runopsy_replay.planning.plan import Plan as Plan
    from runopsy_replay.use_cases.exchanging import ExportResult as ExportResult
    from runopsy_replay.use_cases.exchanging import ImportResult as ImportResult
    from runopsy_replay.use_cases.packing import PackResult as PackResult
    from runopsy_replay.use_cases.replaying import ReplayResult as ReplayResult
    from runopsy_replay.use_cases.reproducing import ReproResult as ReproResult
    from runopsy_replay.use_cases.taking import TakeResult as TakeResult
    from runopsy_replay.views.diff import Diff as Diff

__version__ = "0.4.0"
_HOMES = {
    "runopsy_adapter.recording.agents": "agent",
    "runopsy_adapter.tags": "tag",
    "runopsy_adapter.tools": "tool",
    "runopsy_core.errors": "Refused RunopsyError",
    "runopsy_core.run.model": "Step",
    "runopsy_core.store.runs": "Run",
    "runopsy_replay.api": (
        "blame diff execute experiment export import_runs load pack plan replay repro runs take verify"
    ),
    "runopsy_replay.capture.asgi": "CaptureASGI",
    "runopsy_replay.capture.policy": "Capture",
    "runopsy_replay.capture.wsgi": "CaptureWSGI",
    "runopsy_replay.effects.commands": "classify_command",
    "runopsy_replay.effects.names": "classify",
    "runopsy_replay.effects.verdict": "Verdict",
    "runopsy_replay.experiments.findings": "BlameReport ExperimentReport",
    "runopsy_replay.experiments.plans": "BlamePlan ExperimentPlan",
    "runopsy_replay.finding.run_index": "RunRow",
    "runopsy_replay.operations.verifying": "Verification",
    "runopsy_replay.planning.changes": "Args Code Error File Message Model Resample Result System",
    "runopsy_replay.planning.plan": "Approval Plan",
    "runopsy_replay.use_cases.exchanging": "ExportResult ImportResult",
    "runopsy_replay.use_cases.packing": "PackResult",
    "runopsy_replay.use_cases.replaying": "ReplayResult",
    "runopsy_replay.use_cases.reproducing": "ReproResult",
    "runopsy_replay.use_cases.taking": "TakeResult",
    "runopsy_replay.views.diff": "Diff",
}


if not TYPE_CHECKING:  # Or a type checker would accept any name.
    __all__ = sorted(" ".join(_HOMES.values()).split())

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
        return __all__
