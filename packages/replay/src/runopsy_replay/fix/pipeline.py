"""The four stages as calls. A stage's arguments are what its result depends on, so a changed one is done again."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from runopsy_adapter import calls
from runopsy_core.errors import Refused, RunopsyError
from runopsy_replay.asking.credentials import find_access
from runopsy_replay.asking.models import AskedModel
from runopsy_replay.fix.bisection import CommitBisection
from runopsy_replay.fix.candidates import fix
from runopsy_replay.fix.dialogue import Work
from runopsy_replay.fix.localize import localize
from runopsy_replay.fix.reconstruct import reconstruct
from runopsy_replay.fix.request import FixRequest, StagePaused
from runopsy_replay.fix.results import Results, StageResult
from runopsy_replay.operations.stages import stage

_NEEDED = {
    "reconstruct": {"repro", "failure"},
    "bisect": {"culprit"},
    "localize": {"file", "line"},
    "fix": {"edits"},
}


def run_stages(work: Work, results: Results, announce: Callable[[str], None] = lambda name: None) -> None:
    """Fills `results` as it goes, and ends at the first stage that is not `ok`."""
    request, config = work.request, work.request.config

    def passes(name: str, perform: Callable[..., StageResult], **inputs: Any) -> bool:
        def begin(**given: Any) -> StageResult:
            announce(name)
            return perform(**given)

        result: Any = stage(name, "read", begin, **inputs)
        # A fork of this run may have given the stage any result.
        if not isinstance(result, dict) or (result.setdefault("status", "ok") == "ok" and _NEEDED[name] - {*result}):
            raise RunopsyError(f"The result of {name} must be an object with {' and '.join(sorted(_NEEDED[name]))}.")
        results[name] = cast(StageResult, result)
        return bool(result["status"] == "ok" and name != request.until)

    given = request.repro and request.repro.as_data()
    if not passes(
        "reconstruct",
        lambda **_: reconstruct(work),
        head=request.head,
        report=request.report,
        repro=given,
        conditions=request.conditions,
    ):
        return
    reproduced = results["reconstruct"]
    known = {"repro": reproduced["repro"], "conditions": request.conditions}
    if not passes(
        "bisect",
        lambda good, **_: CommitBisection(work, reproduced, good).run(),
        good=request.good,
        max_commits=config.max_commits,
        rechecks=config.rechecks,
        **known,
    ):
        return
    culprit = results["bisect"]["culprit"]
    if passes("localize", lambda **_: localize(work, reproduced, culprit), commit=culprit["commit"]):
        location = results["localize"]
        passes(
            "fix",
            lambda **_: fix(work, reproduced, culprit, location),
            location=f"{location['file']}:{location['line']}",
            **config.model_dump(include={"candidates", "test", "test_timeout"}),
            **known,
        )


def fix_again(request: object) -> Results:
    """The program of a fork of the pipeline's run. Its parent process has the clone, and runs the commands."""
    context = calls.current()
    if context is None or context.handler is None or not os.environ.get("RUNOPSY_FORK"):
        raise Refused("The pipeline runs only from an approved plan; use `runopsy fix`.")
    handler, asked = context.handler, FixRequest.model_validate(request)

    def workshop(operation: str, /, **args: Any) -> Any:
        reply = handler.ask_owner("fix", (operation, args))
        if "problem" in reply:
            raise StagePaused(reply["problem"])
        return reply["result"]

    redactor = handler.redactor
    access = find_access(Path(asked.root, asked.folder), asked.model, redactor, local_agents=False)
    results: Results = {}
    try:
        run_stages(Work(asked, workshop, AskedModel(access, redactor, asked.config.model_timeout)), results)
    except (StagePaused, RunopsyError) as problem:
        # A fork prints a traceback for any other exception.
        print(f"runopsy: {problem}")
        raise SystemExit(str(problem)) from None
    return results
