"""An approval is good for one execution of one plan."""

import os

import orjson

from runopsy_adapter.usercode import source_digest
from runopsy_core import disk
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.model import Run
from runopsy_core.settings import load_settings
from runopsy_core.store import Store
from runopsy_replay.effects.policy import read_policy
from runopsy_replay.execution import sandbox
from runopsy_replay.planning.plan import Basis, Order


def check_unused(store: Store, plan_id: str) -> None:
    if (store.path / "plans" / plan_id).exists():
        raise _used(store, plan_id)


def spend(store: Store, plan_id: str, used_by: str) -> None:
    """Mark the plan as applied, durably and at most once, before anything of it runs."""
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
    used_by = orjson.loads(disk.read_sealed(store.path / "plans" / plan_id))["run"]
    running = any(summary.id == used_by and summary.status == "running" for summary in store.summaries())
    state = "is already in progress" if running else "was already applied"
    return Refused(f"This plan {state}, as run {used_by}, and an approval is good once; make a new plan.")


def _stale(what: str) -> Refused:
    return Refused(f"This plan is stale: {what}; make a new plan.")


def current_source(store: Store, order: Order, basis: Basis) -> Run:
    """The run that a plan forks, provided that nothing the plan rests on has moved."""
    try:
        run = store.load(order.run)
    except RunopsyError:
        raise _stale(f"run {order.run} is gone or cannot be read") from None
    if run.head != basis["head"] or sum(gap.damage for gap in run.gaps) != basis["damage"]:
        raise _stale(f"run {run.id} has changed")
    check_fresh(order, basis)
    return run


def check_fresh(order: Order, basis: Basis) -> None:
    """Refuse if the policy, the code or the isolation is no longer as planned."""
    if read_policy(load_settings(basis["folder"])).model_dump() != order.policy.model_dump():
        raise _stale("the policy in runopsy.toml has changed")
    for path, digest in basis["code"].items():
        if source_digest(path) != digest:
            raise _stale(f"the code in {path} has changed")
    if order.isolation == "sandbox" and (problem := sandbox.problem()):
        raise _stale(f"it was approved for the sandbox, and never runs under less isolation. {problem}")
