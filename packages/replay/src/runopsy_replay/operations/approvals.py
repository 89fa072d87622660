"""An approval is good for one execution of one plan."""

import os
from typing import Protocol, TypeVar

import orjson
from pydantic import BaseModel

from runopsy_adapter.usercode import source_digest
from runopsy_core import disk
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run, Store
from runopsy_replay.effects.policy import read_policy
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.planning.content import PlanContent, Preconditions
from runopsy_replay.planning.documents import Document, check_unedited, document_id, to_document
from runopsy_replay.routing.spec import ReplaySpec

M = TypeVar("M", bound=BaseModel)
P = TypeVar("P", bound=PlanContent)


class Sealed(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def covered(self) -> list[tuple[ReplaySpec, Preconditions]]:
        """Each replay that the plan covers, with what it was made from."""


def seal(plan: M, store: Store) -> M:
    return plan.model_copy(update={"id": document_id(to_document(plan), store)})


def admit(document: Document, store: Store, kind: type[P]) -> tuple[P, Run]:
    """A plan and the run that it forks, unless it is edited, stale or not executable."""
    check_unedited(document, store)
    plan = kind.model_validate(document)
    source = current_source(store, plan, plan.basis)
    for caveat in plan.caveats:
        if caveat.code == "not_executable":
            raise Refused(f"This plan cannot be executed. {caveat.message}")
    return plan, source


def check_unused(store: Store, plan_id: str) -> None:
    if (store.path / "plans" / plan_id).exists():
        raise _used(store, plan_id)


def spent_on(store: Store, plan_id: str) -> str | None:
    """The run that used a plan's approval, if one has."""
    path = store.path / "plans" / plan_id
    return str(orjson.loads(disk.read_sealed(path))["run"]) if path.exists() else None


def spend(store: Store, plan: Sealed, used_by: str, *, resuming: bool = False) -> None:
    """Mark the plan as applied, durably and at most once, before anything of it runs."""
    for spec, basis in plan.covered:
        check_fresh(spec, basis)  # The user may have taken minutes to answer.
    if not resuming:
        _mark_used(store, plan.id, used_by)


def _mark_used(store: Store, plan_id: str, used_by: str) -> None:
    path = store.path / "plans" / plan_id
    draft = path.with_name(f"{plan_id}.{os.getpid()}-{used_by}.tmp")
    disk.replace(draft, disk.seal(orjson.dumps({"version": 1, "run": used_by})))
    try:
        os.link(draft, path)
    except FileExistsError:
        raise _used(store, plan_id) from None
    finally:
        draft.unlink()
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _used(store: Store, plan_id: str) -> Refused:
    used_by = spent_on(store, plan_id)
    running = (summary := store.summary(str(used_by))) is not None and summary.status == "running"
    state = "is already in progress" if running else "was already applied"
    return Refused(f"This plan {state}, as run {used_by}, and an approval is good once; make a new plan.")


def _stale(what: str) -> Refused:
    return Refused(f"This plan is stale: {what}; make a new plan.")


def current_source(store: Store, spec: ReplaySpec, basis: Preconditions) -> Run:
    """The run that a plan forks, provided that nothing the plan rests on has moved."""
    try:
        run = store.load(spec.run)
    except RunopsyError:
        raise _stale(f"run {spec.run} is gone or cannot be read") from None
    if run.head != basis["head"] or sum(gap.damage for gap in run.gaps) != basis["damage"]:
        raise _stale(f"run {run.id} has changed")
    check_fresh(spec, basis)
    return run


def check_fresh(spec: ReplaySpec, basis: Preconditions) -> None:
    """Refuse if the policy, the code or the isolation is no longer as planned."""
    if read_policy(load_settings(basis["folder"])).model_dump() != spec.policy.model_dump():
        raise _stale("the policy in runopsy.toml has changed")
    for path, digest in basis["code"].items():
        if source_digest(path) != digest:
            raise _stale(f"the code in {path} has changed")
    if spec.isolation == "sandbox" and (problem := bubblewrap.problem()):
        raise _stale(f"it was approved for the sandbox, and never runs under less isolation. {problem}")
