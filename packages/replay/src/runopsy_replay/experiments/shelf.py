"""Plans and reports, kept inside the run that they are about: owner-only, and gone when the run is.

Each file is a document that the commands already have: a plan's, or the `--json` of an experiment or a search.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Store
from runopsy_replay.experiments.findings import BlameReport, ExperimentReport, Report, revived
from runopsy_replay.experiments.plans import KINDS, SampledPlan
from runopsy_replay.experiments.progress import Standing, standing_of
from runopsy_replay.operations.approvals import spent_on
from runopsy_replay.planning.documents import check_unedited, read_document, to_document
from runopsy_replay.planning.plan import Plan

_PLAN_ID = re.compile(r"[0-9a-f]{32}")


def _path(store: Store, run: str, folder: str, plan_id: str) -> Path:
    if not _PLAN_ID.fullmatch(plan_id):
        raise RunopsyError(f"{plan_id!r} is not the id of a plan, which has 32 hexadecimal digits.")
    path = store.run_folder(store.resolve(run)) / folder / f"{plan_id}.json"
    # A fork may write in its own run's folder, and so could leave a link there.
    if path.resolve() != path:
        raise RunopsyError(f"{path} is a link, which is never followed; remove it.")
    return path


def plan_path(store: Store, plan: Plan) -> Path:
    return _path(store, plan.run, "plans", plan.id)


def keep_plan(store: Store, plan: Plan) -> Plan:
    disk.replace(plan_path(store, plan), orjson.dumps(to_document(plan)))
    return plan


def keep_begun(store: Store, plan: SampledPlan) -> None:
    """An experiment is kept with its first run, and each other run gets a note of where."""
    keep_plan(store, plan)
    for part in plan.parts[1:]:
        disk.replace(_path(store, part.run, "joined", plan.id), plan.run.encode())


def read_plan(store: Store, run: str, plan_id: str) -> Plan:
    if not (path := _path(store, run, "plans", plan_id)).is_file():
        raise RunopsyError(f"Run {run} has no plan {plan_id}; make a new plan.")
    document = read_document(path)
    check_unedited(document, store)
    kind: type[Plan] = KINDS.get(document["kind"], Plan)
    return kind.model_validate(document)


def keep_report(store: Store, report: Report) -> None:
    disk.replace(_path(store, report.run, "reports", report.id), orjson.dumps(report))


def read_report(store: Store, run: str, plan_id: str) -> Report | None:
    if not (path := _path(store, run, "reports", plan_id)).is_file():
        return None
    document = read_document(path)
    kind = BlameReport if document.get("kind") == "blame" else ExperimentReport
    return kind(**revived(document))


class Begun(NamedTuple):
    """An experiment or a search that was approved. It has a report once it has finished."""

    plan: SampledPlan
    report: Report | None
    standing: Standing | None


def _approved(store: Store, run: str) -> Iterator[tuple[str, str]]:
    """The run that keeps each plan, and the plan's id, newest first. A single fork's plan is left unread."""
    paths = [path for name in ("plans", "joined") for path in (store.run_folder(run) / name).glob("*.json")]
    for path in sorted(paths, key=lambda path: -path.lstat().st_mtime):
        with contextlib.suppress(RunopsyError, OSError, ValueError):
            noted = _path(store, run, path.parent.name, path.stem)
            used_by = spent_on(store, path.stem)
            if used_by and not ((summary := store.summary(used_by)) and summary.kind == "fork"):
                yield noted.read_text() if path.parent.name == "joined" else run, path.stem


def begun_on(store: Store, run: str) -> list[Begun]:
    """Newest first, wherever each was approved."""
    found = []
    for keeper, plan_id in _approved(store, run):
        with contextlib.suppress(RunopsyError):  # A damaged file must not keep its run from being read.
            if isinstance(plan := read_plan(store, keeper, plan_id), SampledPlan):
                report = read_report(store, keeper, plan_id)
                found.append(Begun(plan, report, None if report else standing_of(store, plan)))
    return [it for it in found if it.report or it.standing]
