"""The functions that a Python user calls. `runopsy_replay` exports them."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.model import Run
from runopsy_core.store import Store
from runopsy_replay.applying import apply_plan
from runopsy_replay.comparison import Diff, compare
from runopsy_replay.execution.fork import Surroundings
from runopsy_replay.execution.verification import Verification, verify_run
from runopsy_replay.planning.changes import Change
from runopsy_replay.planning.documents import to_document
from runopsy_replay.planning.plan import Approval, Plan
from runopsy_replay.proposing import make_order, propose
from runopsy_replay.views.terminal import ask_about_call


def load(run: str = "last", *, store: str | os.PathLike[str] | None = None) -> Run:
    """Read a run by its id, a unique prefix of it, or `"last"`."""
    return Store(store).load(run)


def as_run(run: Run | str) -> Run:
    return load(run) if isinstance(run, str) else run


def plan(
    run: Run | str,
    at: int,
    change: Change | Iterable[Change] | None = None,
    *,
    allow: str | Iterable[str] = (),
    confine: str | Iterable[str] = (),
    stub: Mapping[str, Any] | None = None,
    repeat: int | Iterable[int] = (),
    on_hold: Literal["stop", "stub"] = "stop",
    allow_host: str | Iterable[str] = (),
    allow_path: str | Iterable[str] = (),
    isolation: Literal["sandbox", "guard"] | None = None,
    timeout: float | None = None,
) -> Plan:
    """Plan a fork of `run` at step `at`. Nothing runs. The options are those of `runopsy plan`."""
    source = as_run(run)
    order = make_order(
        source,
        at,
        change,
        allow=allow,
        confine=confine,
        stub=stub,
        repeat=repeat,
        on_hold=on_hold,
        allow_host=allow_host,
        allow_path=allow_path,
        isolation=isolation,
        timeout=timeout,
    )
    return propose(source, order)


def execute(approval: Approval) -> Run:
    """Run an approved plan, once, and return the fork. Raises `Refused` if it is edited, stale or used."""
    if not isinstance(approval, Approval):
        raise Refused("Only an approved plan runs: read it, then pass plan.approve().")
    around = Surroundings(echo=sys.stdout, ask=ask_about_call())
    return apply_plan(to_document(approval.plan), Store(approval.plan.store), lambda _: None, around)


def verify(
    run: Run | str, *, isolation: Literal["sandbox", "guard"] | None = None, timeout: float | None = None
) -> Verification:
    """Run today's code over the recording, with nothing live, and say whether it went as recorded."""
    return verify_run(as_run(run), Surroundings(kind="verify", keep_workspace=False), isolation, timeout)


def diff(run: Run | str, other: Run | str | None = None) -> Diff:
    """Compare two runs, or one fork with its parent."""
    first = as_run(run)
    if other is not None:
        return compare(first, as_run(other))
    if first.parent is None:
        raise RunopsyError(f"Run {first.id} is not a fork; name a second run to compare it with.")
    return compare(first.lineage[1], first)
