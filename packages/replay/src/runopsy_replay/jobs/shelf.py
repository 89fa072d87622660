"""Plans and reports, kept inside the run that they are about: owner-only, and gone when the run is.

Each file is a document that the commands already have: a plan's, or the `--json` of an experiment or a search.
"""

import contextlib
import re
from pathlib import Path

import orjson

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Store
from runopsy_replay.experiments.findings import BlameReport, ExperimentReport, Report, revived
from runopsy_replay.experiments.plans import KINDS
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


def reports_of(store: Store, run: str) -> list[Report]:
    """Newest first."""
    paths = sorted((store.run_folder(run) / "reports").glob("*.json"), key=lambda path: -path.lstat().st_mtime)
    reports: list[Report] = []
    for path in paths:
        with contextlib.suppress(RunopsyError):  # A damaged report must not keep its run from being read.
            reports += filter(None, [read_report(store, run, path.stem)])
    return reports
