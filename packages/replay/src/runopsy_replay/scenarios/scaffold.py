"""`scenario new`: a small scenario that passes `scenario test`, to edit into a real one."""

import json
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.files.restore import apply_delta, state_before
from runopsy_core.store.runs import Run
from runopsy_replay.routing.sessions.line import SessionLine
from runopsy_replay.scenarios.definition import FILE_NAME

_DEFINITION = """\
version = 1
task = {task}
time_limit = 300  # seconds
hints = ["Look at greeting.txt."]

# Each runs in the workspace, inside the sandbox. Exit 0 means that it passed.
verify = 'sh "$VERIFIER/check.sh"'
solution = 'sh "$SOLUTION/solve.sh"'

[variants.rude]
fault = "echo go away > greeting.txt"

# [services.api]
# command = "python server.py"
# port = 8080
"""


def _task(run: Run | None, at: int | None) -> str:
    """The prompt that the agent was working on."""
    prompts = [it for it in SessionLine(run, None).prompts if it.text] if run else []
    return next((it.text for it in reversed(prompts) if it.step.index <= (at or 0)), prompts[0].text if prompts else "")


def _quoted(text: str) -> str:
    """As a TOML string, which differs from JSON's only in one character."""
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False).replace("\x7f", "\\u007f")


def new_scenario(folder: Path, run: Run | None = None, at: int | None = None) -> None:
    """With `run`, the workspace starts as it was when step `at` began, and the task is its prompt."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise RunopsyError(f"{folder} exists already; choose another name.")
    state = state_before(run, at) if run else {}
    (folder / "workspace").mkdir(parents=True)
    if run:
        apply_delta(folder / "workspace", state, run.blobs)
    texts = {
        FILE_NAME: _DEFINITION.format(task=_quoted(_task(run, at) or "Make greeting.txt say hello.")),
        "verifier/check.sh": "grep -qx hello greeting.txt\n",
        "solution/solve.sh": "echo hello > greeting.txt\n",
    }
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
