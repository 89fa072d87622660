"""Many attempts: playing them, keeping their results, and adding those up."""

import contextlib
import json
import os
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypedDict, cast

from runopsy_core import disk
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.exclusions import is_of_git
from runopsy_core.files.snapshots import Scanner
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.layout import check_version
from runopsy_core.store.runs import Store
from runopsy_replay.experiments.statistics import Count, rate_interval
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.operations.project import Project
from runopsy_replay.scenarios import packs
from runopsy_replay.scenarios.attempts import Attempt, AttemptResult, out_of_reach, result_of
from runopsy_replay.scenarios.definition import load_scenario
from runopsy_replay.scenarios.files import Files, read_files
from runopsy_replay.text.progress import Meter
from runopsy_replay.workers import Workers


class Score(TypedDict):
    scenario: str
    scenario_version: str
    variant: str
    model: str
    passed: int
    failed: int
    unavailable: int
    broken: int
    rate: float | None
    interval: tuple[float, float]
    seconds: float | None
    tokens: float | None
    cost: float | None


def plan_attempts(
    project: Project, targets: list[str], variants: list[str], models: list[str], times: int = 1
) -> list[Attempt]:
    folders = packs.find_scenarios(project, targets)
    scenarios = [load_scenario(folder) for folder in folders]
    known = list(dict.fromkeys(name for scenario in scenarios for name in scenario.definition.variants))
    if strange := [name for name in variants if name not in known]:
        raise RunopsyError(f"There is no variant {strange[0]!r}; use one of {', '.join(known)}.")
    if problem := bubblewrap.problem():
        raise Refused(f"Scenarios run only in the sandbox. {problem}.")
    hidden = out_of_reach([*folders, packs.STARTER], project.store.path)
    return [
        Attempt(scenario, variant, model, number + 1, hidden)
        for scenario in scenarios
        for variant in scenario.definition.variants
        if not variants or variant in variants
        for model in models
        for number in range(times)
    ]


def plan_for_person(project: Project, target: str, variants: list[str]) -> Attempt:
    planned = plan_attempts(project, [target], variants, ["human"])
    if len({attempt.scenario.folder for attempt in planned}) > 1:
        raise RunopsyError(f"{target} is a pack; name one scenario (see `runopsy scenario list`).")
    return planned[0]


def results_path(store: Store) -> Path:
    return store.path / "scenario-results.jsonl"


def agent_files(folder: Path, store: Store, hidden: Iterable[str]) -> Files:
    """The agent's folder for a worker: without ignored files, credentials, history or any scenario."""
    ignored = [".git", *(f"/{os.path.relpath(path, folder)}" for path in hidden)]
    scanner = Scanner(folder, None, Redactor(), skip=store.path, ignore=ignored)
    scanner.scan()
    return read_files(
        folder,
        [path for path, entry in scanner.manifest.items() if entry[0] in "fdl" and not is_of_git(path)],
    )


def keep_result(result: AttemptResult, paths: Iterable[Path]) -> None:
    for path in paths:
        descriptor = disk.open_for_append(path)
        try:
            disk.append(descriptor, json.dumps(result).encode() + b"\n")
        finally:
            os.close(descriptor)


def forget_transcript(path: Path, session: str) -> None:
    """Keep a session's score without its transcript. The line keeps its length, for others may be appending."""
    with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
        offset = 0
        for line in file:
            with contextlib.suppress(ValueError):
                if session.encode() in line and (result := json.loads(line)).get("session") == session:
                    blanked = json.dumps(result | {"transcript": []}).encode()
                    os.pwrite(file.fileno(), blanked.ljust(len(line) - 1), offset)
            offset += len(line)


def play_all(
    attempts: list[Attempt],
    workers: Workers,
    meter: Meter,
    paths: list[Path],
    play: Callable[..., AttemptResult],
    *args: Any,
) -> list[AttemptResult]:
    """Each result is kept as it comes, and one broken attempt never stops the others."""
    results = {}
    with meter("attempts", len(attempts)) as advance:
        for number, future in workers.completed(
            lambda n: workers.run_task(play, attempts[n], *args), range(len(attempts))
        ):
            error = future.exception()
            results[number] = result_of(attempts[number], "broken", str(error)) if error else future.result()
            keep_result(results[number], paths)
            advance(1)
    return [results[number] for number in sorted(results)]


def read_results(path: Path) -> list[AttemptResult]:
    results = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):  # A killed run may have torn its last line.
            results.append(result := json.loads(line))
            check_version(result.get("version"), str(path))
    return results


def score(results: Iterable[AttemptResult]) -> list[Score]:
    """One row for each scenario version, variant and model. Only `passed` and `failed` count toward its rate."""
    keys = ("scenario", "scenario_version", "variant", "model")
    groups: dict[tuple[object, ...], list[Any]] = {}
    for result in results:
        groups.setdefault(tuple(map(result.get, keys)), []).append(result)
    rows = []
    for key, group in groups.items():
        counts = {
            name: sum(r["outcome"] == name for r in group) for name in ("passed", "failed", "unavailable", "broken")
        }
        count = Count(counts["passed"], counts["failed"])
        judged = [result for result in group if result["outcome"] in ("passed", "failed")]
        measures = {name: [r[name] for r in judged if r[name] is not None] for name in ("seconds", "tokens", "cost")}
        means = {name: statistics.fmean(values) if values else None for name, values in measures.items()}
        rate = {"rate": count.passed / count.total if count.total else None, "interval": rate_interval(count)}
        rows.append(cast(Score, {**dict(zip(keys, key, strict=True)), **counts, **rate, **means}))
    return rows
