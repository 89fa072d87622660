"""The files that the pipeline leaves, and the document that describes them."""

import re
from pathlib import Path
from typing import Any

from runopsy_core import disk
from runopsy_replay.fix.edits import safe_path
from runopsy_replay.fix.request import STAGES, FixRequest
from runopsy_replay.fix.results import FixReport, Results, StageResult
from runopsy_replay.fix.workspace import FixWorkspace

FILES = {"bisect": "bisect.log", "localize": "root-cause.md", "fix": "fix.patch"}


def _fenced(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`+", text))])
    return f"{fence}\n{text.strip()}\n{fence}"


def root_cause(request: FixRequest, results: Results) -> str:
    """Text from commits, commands and the model is fenced, so that it stays text wherever this is shown."""
    culprit, place, reproduced = results["bisect"]["culprit"], results["localize"], results["reconstruct"]
    commit = f"{culprit['commit']}\n{culprit['author']}, {culprit['date']}\n{culprit['subject']}"
    failure = "\n".join([reproduced["repro"].get("command", ""), reproduced["failure"]["output"]])
    parts = {
        "Report": request.report,
        "First bad commit": commit,
        "Location, checked to exist on HEAD": f"{place['file']}:{place['line']}\n{place.get('text', '')}",
        "Cause, in the model's words": place.get("cause", ""),
        "Failure on HEAD": failure,
    }
    return "# Root cause\n" + "".join(f"\n## {title}\n\n{_fenced(text)}\n" for title, text in parts.items())


def bisect_log(bisected: StageResult) -> str:
    """`git bisect replay` takes it."""
    rows = [f"{row['phase']}: {row['verdict']} {row['commit']} {row['why']}" for row in bisected.get("probes", ())]
    comments = [f"# {' '.join(line.split())}\n" for line in (*rows, bisected.get("message", "")) if line]
    return "".join([bisected.get("log", ""), *comments])


def _repro_files(results: Results) -> list[str]:
    repro: Any = results.get("reconstruct", {}).get("repro", {})
    return [safe_path(path) for path, _ in (*repro.get("written", ()), *repro.get("pinned", ()))]


def write_files(folder: Path, request: FixRequest, results: Results, workshop: FixWorkspace) -> None:
    files: dict[str, bytes] = {}
    if "repro" in results.get("reconstruct", {}):
        files |= {f"repro/{path}": content for path, (_, content) in workshop.pinned.items()}
        written = results["reconstruct"]["repro"].get("written", ())
        files |= {f"repro/{safe_path(path)}": text.encode() for path, text in written}
    if "bisect" in results:
        files[FILES["bisect"]] = bisect_log(results["bisect"]).encode()
    if "file" in results.get("localize", {}):
        files[FILES["localize"]] = root_cause(request, results).encode()
    if "edits" in results.get("fix", {}):
        files[FILES["fix"]] = workshop.patch(results["fix"]["edits"])
    for name, content in files.items():
        disk.replace(folder / name, content)
    # What an earlier attempt left must not pass for this one's, unless this one was not asked to go that far.
    for stage, name in FILES.items():
        if name not in files and request.reaches(stage):
            (folder / name).unlink(missing_ok=True)


def describe(run_id: str | None, results: Results, folder: Path | None, stopped: str | None = None) -> FixReport:
    last = results[max(results, key=STAGES.index)] if results else {"status": "not_started"}
    reproduced, bisected, place, fixed = (results.get(name, {}) for name in STAGES)
    made = {"bisect": bool(bisected), "localize": "file" in place, "fix": "edits" in fixed}
    names = [*(f"repro/{path}" for path in _repro_files(results)), *(FILES[stage] for stage in made if made[stage])]
    files = {name: str(folder / name) for name in names if (folder / name).is_file()} if folder else {}
    return {
        "status": "stopped" if stopped else last["status"],
        "first_bad_commit": bisected["culprit"]["commit"] if "culprit" in bisected else None,
        "location": {"file": place["file"], "line": place["line"]} if "file" in place else None,
        "patch": files.get(FILES["fix"]),
        "message": stopped or last.get("message"),
        "run": run_id,
        "stages": {name: results.get(name, {}).get("status", "pending") for name in STAGES},
        "repro_command": reproduced["repro"].get("command") if "repro" in reproduced else None,
        "probes": len(bisected.get("probes", ())),
        "suspects": bisected.get("suspects", []),
        "candidates": fixed.get("candidates", []),
        "winner": fixed.get("winner"),
        "files": files,
    }
