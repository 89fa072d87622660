"""Stage 1: a test that fails on HEAD, for the reported reason."""

from pydantic import BaseModel, Field

from runopsy_core.errors import RunopsyError
from runopsy_replay.fix.dialogue import Interview, Work, section
from runopsy_replay.fix.edits import Edit, Malformed
from runopsy_replay.fix.intake import named_paths
from runopsy_replay.fix.outputs import load_errors
from runopsy_replay.fix.request import Repro
from runopsy_replay.fix.results import Probe, ReproData, StageResult, SuiteRun
from runopsy_replay.operations.stages import stage

MARKER = "BUG-REPRODUCED"
_TASK = f"""Stage: reconstruct. Write one new test file that reproduces the report.
It must exit with 0 where the behaviour is right. Where it is wrong in the reported way, and only there, it must fail
with a message that holds {MARKER}, such as an assertion's message. It runs with no network, at older commits too, so
use only the code that the report is about, and what is installed.
Answer: {{"path": "the new file", "content": "its text", "command": "a shell command that runs only this test"}}"""


class WrittenTest(BaseModel):
    path: str
    content: str = Field(min_length=1)
    command: str = Field(min_length=1, max_length=2000, pattern=r"^[^\x00]*$")


def probe(work: Work, commit: str, repro: ReproData, edits: list[Edit] | None = None) -> Probe:
    """One run of the repro, as a step."""
    perform = lambda **args: work.workshop("probe", **args)  # noqa: E731
    return stage("probe", "read", perform, commit=commit, repro=repro, edits=edits or [])  # type: ignore[no-any-return]


def last_line(result: Probe | SuiteRun) -> str:
    why, lines = result["why"], result["output"].strip().splitlines()
    return f"{why}: {lines[-1].strip()[:200]}" if lines else why


def reconstruct(work: Work) -> StageResult:
    request = work.request
    if request.repro is None:
        return _write_test(work)
    repro = request.repro.as_data()
    failure = probe(work, request.head, repro)
    if failure["outcome"] == "untestable":
        raise RunopsyError(f"The repro cannot be run on HEAD ({last_line(failure)}); put that right and try again.")
    if failure["outcome"] == "passed":
        return {"status": "not_reproduced", "message": "Could not reproduce: the repro passes on HEAD."}
    return {"status": "ok", "repro": repro, "failure": failure}


def _write_test(work: Work) -> StageResult:
    request, config = work.request, work.request.config
    if (config.setup or config.build) and (unbuilt := work.workshop("build")):
        raise RunopsyError(f"HEAD does not build ({last_line(unbuilt)}); correct `setup` or `build` in [fix].")
    overview = work.workshop("overview", report=request.report)
    opening = section("files", "\n".join([*overview["listed"], f"({overview['count']} in all)"]))
    opening += work.workshop("show", places=overview["shown"], numbered=False) + "\n\n"
    opening += section("suite_command", config.test)
    opening += f"Your path is from the top of the repository. Your command runs in {request.folder}/."
    dialogue, problems = Interview(work, _TASK, opening, WrittenTest), []
    for _ in range(config.attempts):
        output = ""
        try:
            repro = _as_repro(work, dialogue.answer())
            failure = probe(work, request.head, repro)
            output = failure["output"]
            _check_failure(failure, request.report)
        except Malformed as problem:
            problems.append(str(problem))
            dialogue.say(f"{section('output', output)}That will not do: {problem}. Try again.")
        else:
            return {"status": "ok", "repro": repro, "failure": failure}
    tries = "; ".join(f"{number}: {problem}" for number, problem in enumerate(problems, 1))
    return {
        "status": "not_reproduced",
        "message": f"Could not reproduce ({tries}). Add detail, give --repro-cmd, or try again with --from "
        "reconstruct.",
    }


def _as_repro(work: Work, test: WrittenTest) -> ReproData:
    vetted = work.workshop("vet_test", path=test.path)
    if "problem" in vetted:
        raise Malformed(vetted["problem"])
    if MARKER in test.command:
        raise Malformed(f"{MARKER} must come from the test, not from its command")
    try:
        named_paths(test.command, work.request.root)
    except RunopsyError:
        raise Malformed("the command's quotes do not match") from None
    written = [(vetted["path"], test.content)]
    repro = Repro(command=test.command, folder=work.request.folder, written=written, marker=MARKER)
    return repro.as_data()


def _check_failure(failure: Probe, report: str) -> None:
    if failure["outcome"] == "passed":
        raise Malformed("the test passes on HEAD")
    if failure["outcome"] != "failed":
        raise Malformed(failure["why"])
    if failure["load_errors"] and not load_errors(f"{report} "):
        raise Malformed(f"the test fails from {failure['load_errors'][0]}, not for the reported reason")
    if not failure["marked"]:
        raise Malformed(f"the test fails without printing {MARKER}, so not for the reported reason")
