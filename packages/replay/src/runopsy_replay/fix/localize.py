"""Stage 3: the file and line at fault, from the first bad commit's diff and the failure."""

import posixpath

from pydantic import BaseModel

from runopsy_replay.fix.dialogue import Interview, Work, section
from runopsy_replay.fix.edits import Malformed
from runopsy_replay.fix.results import Culprit, StageResult

_TASK = """Stage: localize. Bisection has found the commit that brought the bug in. Name the line at fault as it is
today, by the numbers in the files shown and not those in the diff, and explain the cause in a few sentences.
Answer: {"file": "path", "line": 12, "explanation": "..."}"""


class Location(BaseModel):
    file: str
    line: int
    explanation: str


def evidence(reproduced: StageResult, culprit: Culprit, diff: str) -> str:
    repro = reproduced["repro"]
    test = "\n\n".join([repro.get("command", ""), *(f"{path}:\n{text}" for path, text in repro.get("written", ()))])
    failure = section("failure", f"{reproduced['failure']['why']}\n{reproduced['failure']['output']}")
    return section("repro", test) + failure + section("first_bad_commit", f"{culprit['subject']}\n\n{diff}")


def localize(work: Work, reproduced: StageResult, culprit: Culprit) -> StageResult:
    blamed = work.workshop("blamed", commit=culprit["commit"])
    opening = evidence(reproduced, culprit, blamed["diff"]) + work.workshop(
        "show", places=blamed["places"], numbered=True
    )
    dialogue, problem = Interview(work, _TASK, opening, Location, numbered=True), ""
    for _ in range(work.request.config.attempts):
        try:
            found = dialogue.answer()
            path = posixpath.normpath(found.file.removeprefix(f"{work.request.root}/"))
            if (text := work.workshop("line", path=path, number=found.line)) is not None:
                return {"status": "ok", "file": path, "line": found.line, "text": text, "cause": found.explanation}
            problem = f"HEAD has no line {found.line} in {path[:200]}"
        except Malformed as malformed:
            problem = str(malformed)
        dialogue.say(f"That will not do: {problem}. Try again.")
    message = f"The model named no place that exists ({problem}); try --from localize with another --model."
    return {"status": "not_localized", "message": message}
