"""Stage 4: patches side by side, each through two gates. The smallest that passes both wins."""

import functools
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

from pydantic import BaseModel, Field

from runopsy_core.errors import RunopsyError
from runopsy_replay.fix import varying
from runopsy_replay.fix.dialogue import Interview, Work, section
from runopsy_replay.fix.edits import Edit, Malformed
from runopsy_replay.fix.localize import evidence
from runopsy_replay.fix.outputs import suite_objection
from runopsy_replay.fix.reconstruct import last_line, probe
from runopsy_replay.fix.results import CandidatePatch, Culprit, ReproData, StageResult, SuiteRun
from runopsy_replay.operations.stages import stage

_TASK = """Stage: fix. Write the smallest change that removes the cause and keeps what the first bad commit was for.
Do not change existing tests, the repro, or how tests run, and do not special-case the failing input: such a patch is
thrown away.
Each edit replaces `old`, which must occur exactly once in the file, with `new`. For a new file, `old` is "".
Answer: {"summary": "one line", "edits": [{"path": "...", "old": "...", "new": "..."}]}"""
_ANGLES = (
    "Change as little as you can.",
    "Consider restoring the part of the first bad commit that did the harm.",
    "Think first of the inputs that the report does not mention.",
)


class Replacement(BaseModel):
    path: str
    old: str = ""
    new: str


class Proposal(BaseModel):
    summary: str = ""
    edits: list[Replacement] = Field(min_length=1, max_length=100)


def _suite(work: Work, edits: list[Edit]) -> SuiteRun:
    def perform(edits: list[Edit]) -> SuiteRun:
        result: SuiteRun = work.workshop("suite", edits=edits)
        if not edits and (result["timed_out"] or result["exit_code"] in (125, 126, 127)):
            cause = result.get("why") or ("it ran out of time" if result["timed_out"] else "it did not start")
            cause = last_line(SuiteRun({**result, "why": cause}))
            raise RunopsyError(f"The suite cannot be run on HEAD ({cause}); correct `test` or its timeout in [fix].")
        return result

    return stage("suite", "read", perform, edits=edits)


def _side_by_side(jobs: list[Callable[[], Any]]) -> list[Any]:
    """Every job runs to its end though one fails, so that what was paid for is recorded. Ctrl-C waits for none."""

    def run(job: Callable[[], Any], future: Future[Any]) -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    futures: list[Future[Any]] = [Future() for _ in jobs]
    for pair in zip(jobs, futures, strict=True):
        threading.Thread(target=run, args=pair, daemon=True).start()
    wait(futures)
    return [future.result() for future in futures]


def fix(work: Work, reproduced: StageResult, culprit: Culprit, location: StageResult) -> StageResult:
    baseline = _suite(work, [])
    blamed = work.workshop("blamed", commit=culprit["commit"])
    place = f"{location['file']}:{location['line']}"
    places = [place, *(other for other in blamed["places"] if not other.startswith(f"{location['file']}:"))]
    opening = evidence(reproduced, culprit, blamed["diff"]) + section("cause", f"{place}: {location.get('cause', '')}")
    opening += work.workshop("show", places=places, numbered=False)

    def candidate(number: int) -> CandidatePatch:
        angle = f"\n\nYou write candidate {number}. {_ANGLES[(number - 1) % len(_ANGLES)]}"
        try:
            proposal = Interview(work, _TASK, opening + angle, Proposal).answer()
        except Malformed as problem:
            return {"number": number, "outcome": "malformed", "reason": str(problem)}
        edits: list[Edit] = [[edit.path, edit.old, edit.new] for edit in proposal.edits]
        vetted = work.workshop("vet", edits=edits, repro=reproduced["repro"], culprit=culprit["commit"])
        verdict: CandidatePatch = (
            vetted if "outcome" in vetted else _gates(work, reproduced["repro"], baseline, edits, vetted)
        )
        return {"number": number, "summary": proposal.summary[:200], "edits": edits, **verdict}

    numbers = range(1, work.request.config.candidates + 1)
    tried = _side_by_side([functools.partial(stage, "candidate", "read", candidate, number=n) for n in numbers])
    rows: Any = [{key: value for key, value in row.items() if key != "edits"} for row in tried]
    result: StageResult = {"candidates": rows, "failing_before": baseline["failed"]}
    if not (survivors := [row for row in tried if row["outcome"] == "verified"]):
        message = "No candidate passed both gates, so there is no patch; --from fix tries again."
        return {"status": "no_fix", "message": message, **result}
    winner = min(survivors, key=lambda row: (row["lines"], row["bytes"]))
    return {"status": "ok", "winner": winner["number"], "edits": winner["edits"], **result}


def _gates(work: Work, repro: ReproData, baseline: SuiteRun, edits: list[Edit], size: CandidatePatch) -> CandidatePatch:
    # A test file that the candidate adds could rig the others, so both gates are first met without it.
    code = [edit for edit in edits if edit[0] not in size["added_tests"]]
    if not code:
        return {**size, "outcome": "fails_repro", "reason": "it only adds tests"}
    if (result := probe(work, work.request.head, repro, code))["outcome"] != "passed":
        return {**size, "outcome": "fails_repro", "reason": f"the repro does not pass ({last_line(result)})"}
    varied = stage("vary", "read", functools.partial(work.workshop, "vary"), repro=repro, edits=code)
    size = {**size, "variations": varied}
    if any(it["outcome"] == "fails" for it in varied):
        return {**size, "outcome": "cheats", "reason": f"it special-cases the repro ({varying.describe(varied)})"}
    for applied in [code] if code == edits else [code, edits]:
        if reason := suite_objection(baseline, _suite(work, applied)):
            return {**size, "outcome": "breaks_suite", "reason": reason}
    reason = f"the repro passes, and the suite has no new failure; {varying.describe(varied)}"
    return {**size, "outcome": "verified", "reason": reason}
