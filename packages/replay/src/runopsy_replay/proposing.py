"""From a request to a sealed plan, in recorded stages: load, survey, classify, plan."""

import dataclasses
import os
from collections.abc import Iterable, Mapping
from typing import Any

from runopsy_adapter.tools import EFFECTS
from runopsy_core.collector import collector_paused
from runopsy_core.errors import RunopsyError
from runopsy_core.model import Run
from runopsy_core.settings import load_settings
from runopsy_core.store import Store
from runopsy_core.values import encode
from runopsy_replay.continuing import continuing_entry
from runopsy_replay.effects.classification import ToolFacts, classify_tool, gather_facts
from runopsy_replay.effects.gate import Rules
from runopsy_replay.effects.policy import read_policy
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.execution.relay import relay_addresses
from runopsy_replay.execution.survey import survey
from runopsy_replay.execution.verification import choose_isolation
from runopsy_replay.planning.changes import Change, Resample
from runopsy_replay.planning.documents import document_id, to_document
from runopsy_replay.planning.fitting import fit_changes
from runopsy_replay.planning.plan import Order, Plan
from runopsy_replay.planning.planner import make_plan
from runopsy_replay.stages import recording_stages, stage
from runopsy_replay.views.plan import outline


def _listed(value: Any) -> list[Any]:
    several = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return [] if value is None else list(value) if several else [value]


def make_order(
    run: Run,
    at: int,
    change: Change | Iterable[Change] | None = None,
    *,
    allow: str | Iterable[str] = (),
    confine: str | Iterable[str] = (),
    stub: Mapping[str, Any] | None = None,
    repeat: int | Iterable[int] = (),
    on_hold: str = "stop",
    allow_host: str | Iterable[str] = (),
    allow_path: str | Iterable[str] = (),
    isolation: str | None = None,
    timeout: float | None = None,
    agent: str | None = None,
) -> Order:
    """Check a request against its run, and put it in the form that a plan holds: with no secret in it."""
    changes = _listed(change) or [Resample()]
    if strange := [item for item in changes if not isinstance(item, Change)]:
        if isinstance(strange[0], type) and issubclass(strange[0], Change):
            raise RunopsyError(f"Call the change, as in rr.{strange[0].__name__}(...).")
        raise RunopsyError(f"{type(strange[0]).__name__} is not a change; wrap it, as in rr.Result(value).")
    if not isinstance(stub, Mapping | None):
        raise RunopsyError('stub maps names to results, as in stub={"charge_card": "ok"}.')
    if on_hold not in ("stop", "stub"):
        raise RunopsyError(f"on_hold is stop or stub, not {on_hold!r}.")
    if timeout is not None and not 0 < timeout < 1e9:
        raise RunopsyError("The time limit must be a positive number of seconds.")
    settings = load_settings()
    redactor = settings.redactor()
    paths = [os.path.realpath(path) for path in _listed(allow_path)]
    for path in paths:
        root = run.header.workspace
        if not os.path.exists(path):
            raise RunopsyError(f"--allow-path {path} does not exist; create it first.")
        if root and os.path.commonpath([path, root]) in (path, root):
            raise RunopsyError(f"--allow-path {path} overlaps the workspace, which a fork never writes; name another.")
    rules = Rules(
        allow=_listed(allow),
        confine=_listed(confine),
        stubs={name: redactor.tree(encode(value)) for name, value in (stub or {}).items()},
        repeat=[run.step(index).index for index in _listed(repeat)],
        on_hold="stub" if on_hold == "stub" else "stop",
        allow_hosts=_listed(allow_host),
        allow_paths=paths,
    )
    relay_addresses(rules.allow_hosts)
    fitted = redactor.tree(fit_changes(run, run.step(at), [item.data for item in changes]))
    return Order(
        run=run.id,
        at=at,
        isolation=choose_isolation(isolation),
        changes=fitted,
        rules=rules,
        policy=read_policy(settings),
        todays_code=any(item["kind"] == "code" for item in fitted),
        timeout=timeout,
        entry=continuing_entry(run, run.step(at), fitted, agent),
    )


def classify_tools(run: Run, order: Order) -> tuple[Order, dict[str, ToolFacts]]:
    """The order with a verdict on each tool, each from a `classify` stage of its own."""
    facts = gather_facts(run, order.policy, order.rules.allow)

    def classify(name: str, **known: Any) -> Any:
        return dataclasses.asdict(classify_tool(ToolFacts(name, **known), order.policy))

    effects = {
        name: _verdict(stage("classify", "read", classify, **dataclasses.asdict(tool))) for name, tool in facts.items()
    }
    return order.model_copy(update={"effects": effects}), facts


def _verdict(said: Any) -> Verdict:
    """A fork of this run may have given the stage any result."""
    fields = said if isinstance(said, dict) else {"effect": said}
    if fields.get("effect") not in EFFECTS:
        raise RunopsyError(f"A classify stage must give an effect: one of {', '.join(EFFECTS)}.")
    return Verdict(fields["effect"], fields.get("reason", "given"), fields.get("source", "policy"))


def _plan_stages(run: Run, order: Order) -> tuple[Plan, Any]:
    plans = []

    def propose(effects: dict[str, str]) -> Any:
        plans.append(make_plan(run, order, facts, machine))
        return outline(plans[0])

    stage("load", "read", lambda run_id: {"status": run.status, "steps": len(run.steps)}, run_id=run.id)
    machine = stage("survey", "read", lambda: survey(run))
    machine.code |= (order.entry or {}).get("code", {})
    order, facts = classify_tools(run, order)
    output = stage("plan", "read", propose, effects={name: verdict.effect for name, verdict in order.effects.items()})
    return (plans or [make_plan(run, order, facts, machine)])[0], output


def plan_again(store: str, order: dict[str, Any]) -> Any:
    """The program of a planning run."""
    return _plan_stages(Store(store).load(order["run"]), Order.model_validate(order))[1]


@collector_paused()
def propose(run: Run, order: Order) -> Plan:
    request = {"store": str(run.store.path), "order": to_document(order)}
    with recording_stages(run.store, f"plan {run.id} at {order.at}", plan_again, **request) as stages:
        plan, stages.output = _plan_stages(run, order)
    plan = plan.model_copy(update={"stages_run": stages.id})
    return plan.model_copy(update={"id": document_id(to_document(plan), run.store)})
