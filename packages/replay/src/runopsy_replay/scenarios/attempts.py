"""One attempt at a scenario: by an agent, or by the reference solution."""

import json
import os
import re
import shlex
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, Unpack
from urllib.parse import urlsplit

from runopsy_core.secrets.redaction import Redactor
from runopsy_core.values.trees import Tree
from runopsy_replay.isolation.access import paths_in
from runopsy_replay.scenarios.arena import last_words, open_arena
from runopsy_replay.scenarios.definition import Scenario
from runopsy_replay.scenarios.files import Files, write_files

_PROVIDERS = {
    "OPENAI": "https://api.openai.com",
    "ANTHROPIC": "https://api.anthropic.com",
    "GEMINI": "https://generativelanguage.googleapis.com",
}


class Measures(TypedDict, total=False):
    tokens: int | None
    cost: float | None
    transcript: Any
    output: Any
    error: Any
    hints: int
    session: str
    trainee: str | None
    transcript_truncated: bool


class AttemptResult(Measures):
    version: int
    scenario: str
    scenario_version: str
    variant: str
    model: str
    attempt: int
    outcome: str
    """`passed`, `failed`, `unavailable` (the provider was) or `broken` (the scenario or the agent's set-up is)."""
    reason: str
    seconds: float


@dataclass(frozen=True)
class Agent:
    spec: str
    """`module:function`, or a command line."""
    folder: str
    hosts: tuple[str, ...]
    files: Files | None = None
    """The content of `folder`, for a worker that does not have it."""


@dataclass(frozen=True)
class Attempt:
    scenario: Scenario
    variant: str
    model: str
    number: int
    hidden: tuple[str, ...]


def provider_hosts() -> list[str]:
    """The model providers that the environment has a key or an address for."""
    urls = [
        os.environ.get(f"{name}_BASE_URL") or (url if os.environ.get(f"{name}_API_KEY") else "")
        for name, url in _PROVIDERS.items()
    ]
    parts = [urlsplit(url) for url in urls if url]
    return list(
        dict.fromkeys(f"{part.hostname}:{part.port or (80 if part.scheme == 'http' else 443)}" for part in parts)
    )


def out_of_reach(folders: list[Path], store: Path) -> tuple[str, ...]:
    """What a player must not read: the scenarios, any git history of them, and earlier transcripts."""
    histories = [parent / ".git" for folder in folders for parent in folder.resolve().parents]
    return tuple({str(path.resolve()) for path in (*folders, *histories, store) if path.is_dir()})


def result_of(
    attempt: Attempt, outcome: str, reason: str = "", seconds: float = 0, **more: Unpack[Measures]
) -> AttemptResult:
    measures: Measures = {"tokens": None, "cost": None, "transcript": [], **more}
    return AttemptResult(
        version=1,
        scenario=attempt.scenario.name,
        scenario_version=attempt.scenario.version,
        variant=attempt.variant,
        model=attempt.model,
        attempt=attempt.number,
        outcome=outcome,
        reason=reason,
        seconds=round(seconds, 2),
        **measures,
    )


def _argv(spec: str, folder: str) -> list[str]:
    if re.fullmatch(r"[\w./]+:\w+", spec):
        return [sys.executable, "-P", "-m", "runopsy_replay.scenarios.python_agent", spec, folder]
    # The command runs in the workspace, so the files that it names need their full paths.
    argv = [
        str(Path(folder, word)) if os.path.isfile(os.path.join(folder, word)) else word for word in shlex.split(spec)
    ]
    if "$RUNOPSY_TASK" in argv:
        return [sys.executable, "-P", "-m", "runopsy_replay.scenarios.coding_agent", *argv]
    return argv


def _reported(output: str) -> Tree:
    for text in (output, output.strip().rpartition("\n")[2]):
        try:
            if isinstance(report := json.loads(text), dict):
                return report
        except (ValueError, RecursionError):
            continue
    return None


def _costs(report: Tree) -> Measures:
    tokens, cost = report.get("tokens"), report.get("cost")
    counts: list[Any] = list(tokens.values()) if isinstance(tokens, dict) else [tokens]
    return {
        "tokens": sum(counts) if all(type(count) is int for count in counts) else None,
        "cost": cost if type(cost) in (int, float) else None,
        "transcript": report.get("transcript", []),
        "output": report.get("output"),
    }


def agent_attempt(attempt: Attempt, agent: Agent) -> AttemptResult:
    definition = attempt.scenario.definition
    with open_arena(attempt.scenario, attempt.variant, attempt.hidden) as arena:
        folder, mounts = agent.folder, []
        if agent.files is not None:
            write_files(agent.files, arena.scratch / "agent")
            folder = str(arena.scratch / "agent")
            mounts = [(folder, folder)]
        argv = _argv(agent.spec, folder)
        env = {
            **os.environ,
            "RUNOPSY_TASK": definition.task,
            "RUNOPSY_MODEL": attempt.model,
            "RUNOPSY_STORE": "/tmp/transcript",
        }
        began = time.monotonic()
        ended = arena.play(
            argv,
            env,
            hosts=agent.hosts,
            visible=[folder, *paths_in({}, argv)],
            read_only=mounts,
            timeout=definition.time_limit,
            capture_errors=True,
        )
        seconds, report = time.monotonic() - began, _reported(ended.stdout)
        if ended.timed_out:
            return result_of(attempt, "failed", "it ran out of time", seconds)
        if report is None:
            return result_of(
                attempt, "broken", Redactor().text(f"the agent printed no JSON result: {last_words(ended)}"), seconds
            )
        report = Redactor().tree(report)
        if report.get("status") == "unavailable":
            return result_of(
                attempt,
                "unavailable",
                str(report.get("error") or "the provider was unavailable"),
                seconds,
                **_costs(report),
            )
        passed, reason = arena.verify()
        return result_of(
            attempt,
            "passed" if passed else "failed",
            reason,
            seconds,
            **Measures({**_costs(report), "error": report.get("error")}),
        )


def reference_attempt(attempt: Attempt) -> AttemptResult:
    """Passes if the verifier fails before the reference solution, and passes after it."""
    with open_arena(attempt.scenario, attempt.variant, attempt.hidden) as arena:
        if not arena.script(arena.definition.verify, "verifier").exit_code:
            return result_of(attempt, "failed", "the verifier passes before anything is done")
    with open_arena(attempt.scenario, attempt.variant, attempt.hidden) as arena:
        if (ended := arena.script(arena.definition.solution, "solution")).exit_code:
            return result_of(attempt, "failed", f"the reference solution failed: {last_words(ended)}")
        passed, reason = arena.verify()
    return result_of(attempt, "passed" if passed else "failed", reason and f"after the reference solution: {reason}")
