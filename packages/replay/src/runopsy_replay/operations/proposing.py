"""From a request to a sealed plan, in recorded stages: load, survey, classify, plan."""

import contextlib
import dataclasses
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from runopsy_adapter.tools import EFFECTS
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.gc_pause import gc_paused
from runopsy_core.run.records import CommandEntry, Entry, called_function, rebuilt_from
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Run, Store
from runopsy_core.values.encoding import encode
from runopsy_replay.effects.classification import ToolFacts, classify_tool, gather_facts
from runopsy_replay.effects.gate import Rules
from runopsy_replay.effects.verdict import Verdict
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.isolation.imported_session import count_files, session_entry
from runopsy_replay.isolation.inner_network import relay_addresses
from runopsy_replay.isolation.survey import survey
from runopsy_replay.operations.approvals import seal
from runopsy_replay.operations.continuing import command_entry, continuing_entry, following_entry
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import ForkRules
from runopsy_replay.operations.stages import Program, recording_stages, stage
from runopsy_replay.planning.changes import Change, Resample
from runopsy_replay.planning.documents import Document, to_document
from runopsy_replay.planning.fitting import fit_changes
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.planner import make_plan
from runopsy_replay.planning.render import outline
from runopsy_replay.replaying.imported import count_todays_files, todays_folder
from runopsy_replay.routing.sessions.line import is_prompted
from runopsy_replay.routing.spec import ChangeData, ReplaySpec


def make_spec(
    project: Project,
    run: Run,
    at: int | str,
    change: Change | Iterable[Change] | None = None,
    asked: ForkRules | None = None,
) -> ReplaySpec:
    """Check a request against its run, and put it in the form that a plan holds: with no secret in it."""
    asked, changes = asked or ForkRules(), _checked_changes(change)
    at, redactor = run.find(at).index, project.settings.redactor()
    rules = _rules(project, run, asked, redactor)
    fitted = redactor.tree(fit_changes(run, run.step(at), changes))
    if all(item["kind"] == "resample" for item in fitted) and run.step(at).kind != "model":
        rules = rules.model_copy(update={"reread": [at]})
    if asked.command is not None and (asked.agent or asked.follow_thread):
        raise RunopsyError("--command starts the whole program, so it takes neither --agent nor --follow-thread.")
    continued = (
        continuing_entry(run, run.step(at), fitted, asked.agent, project.folder)
        if asked.command is None
        else command_entry(run, run.step(at), fitted, asked.command, project.folder)
    )
    if continued and asked.follow_thread:
        continued = following_entry(run)
    entry = continued or prompted_entry(run, at, fitted, follows=asked.follow_thread)
    if entry and run.kind == "import" and (rebuilt := rebuilt_from(entry)):
        # A file was named from the session's own folder, and the workspace is its whole repository.
        for item in (it for it in fitted if it["kind"] == "file" and not os.path.isabs(it["path"])):
            item["path"] = os.path.relpath(os.path.join(entry["cwd"], item["path"]), rebuilt["workspace"])
    return ReplaySpec(
        run=run.id,
        at=at,
        isolation=choose_isolation(asked.isolation),
        changes=fitted,
        rules=rules,
        policy=project.policy,
        todays_code=any(item["kind"] == "code" for item in fitted),
        timeout=asked.timeout,
        entry=entry,
    )


def prompted_entry(run: Run, at: int, changes: list[ChangeData], *, follows: bool) -> Entry | None:
    """How to start a coding agent that is given its prompts, or a function through the later turns of its thread."""
    entry = run.entry if is_prompted(run) else None
    with contextlib.suppress(Refused):  # The plan gives the reason.
        entry = entry or session_entry(run)
    if entry is None or entry["kind"] != "command":
        return following_entry(run) if follows else None
    if run.kind == "import" and any(change["kind"] == "args" for change in changes):
        raise RunopsyError(f"The session's file does not hold the request of step {at}; give another change.")
    prompted: CommandEntry = {**entry, "follows": follows}
    return prompted


def listed_changes(change: object) -> list[Any]:
    is_several = isinstance(change, Iterable) and not isinstance(change, str | bytes | Mapping)
    return [] if change is None else list(change) if is_several else [change]  # type: ignore[call-overload]


def _checked_changes(change: object) -> list[ChangeData]:
    changes = listed_changes(change) or [Resample()]
    for item in changes:
        if isinstance(item, type) and issubclass(item, Change):
            raise RunopsyError(f"Call the change, as in rr.{item.__name__}(...).")
        if not isinstance(item, Change):
            raise RunopsyError(f"{type(item).__name__} is not a change; wrap it, as in rr.Result(value).")
    return [item.data for item in changes]


def _rules(project: Project, run: Run, asked: ForkRules, redactor: Redactor) -> Rules:
    paths, root = [os.path.realpath(project.folder / path) for path in asked.allow_path], run.header.workspace
    for path in paths:
        if not os.path.exists(path):
            raise RunopsyError(f"--allow-path {path} does not exist; create it first.")
        if root and os.path.commonpath([path, root]) in (path, root):
            raise RunopsyError(f"--allow-path {path} overlaps the workspace, which a fork never writes; name another.")
    rules = Rules(
        allow=asked.allow,
        confine=asked.confine,
        live=asked.live,
        stubs={name: redactor.tree(encode(value)) for name, value in asked.stub.items()},
        repeat=[run.find(index).index for index in asked.repeat],
        on_hold=asked.on_hold or "stop",
        allow_hosts=asked.allow_host,
        allow_paths=paths,
    )
    relay_addresses(rules.allow_hosts)
    return rules


def classify_tools(run: Run, spec: ReplaySpec) -> tuple[ReplaySpec, dict[str, ToolFacts]]:
    """The spec with a verdict on each tool, each from a `classify` stage of its own."""
    facts = gather_facts(run, spec.policy, spec.rules.allow)

    def classify(name: str, **known: Any) -> Any:
        return dataclasses.asdict(classify_tool(ToolFacts(name, **known), spec.policy))

    effects = {
        name: _verdict(stage("classify", "read", classify, **dataclasses.asdict(tool))) for name, tool in facts.items()
    }
    return spec.model_copy(update={"effects": effects}), facts


def _verdict(said: Any) -> Verdict:
    """A fork of this run may have given the stage any result."""
    fields = said if isinstance(said, dict) else {"effect": said}
    if fields.get("effect") not in EFFECTS:
        raise RunopsyError(f"A classify stage must give an effect: one of {', '.join(EFFECTS)}.")
    return Verdict(fields["effect"], fields.get("reason", "given"), fields.get("source", "policy"))


def _plan_stages(folder: Path, run: Run, spec: ReplaySpec) -> tuple[Plan, Any]:
    plans = []

    def propose(effects: dict[str, str]) -> Any:
        plans.append(make_plan(run, spec, facts, host))
        return outline(plans[0])

    stage("load", "read", lambda run_id: {"status": run.status, "steps": len(run.steps)}, run_id=run.id)
    host = stage("survey", "read", lambda: survey(run, folder))
    if continued := called_function(spec.entry):
        host.code |= continued.get("code", {})
    if rebuilt := rebuilt_from(spec.entry if run.kind == "import" else None):
        host.files = count_files(rebuilt)
    elif todays := todays_folder(run, spec):
        host.files = count_todays_files(run, todays)
    spec, facts = classify_tools(run, spec)
    output = stage("plan", "read", propose, effects={name: verdict.effect for name, verdict in spec.effects.items()})
    return (plans or [make_plan(run, spec, facts, host)])[0], output


def plan_again(folder: Path, store: str, order: Document) -> Any:
    """The program of a planning run."""
    return _plan_stages(folder, Store(store).load(order["run"]), ReplaySpec.model_validate(order))[1]


@gc_paused()
def propose(project: Project, run: Run, spec: ReplaySpec) -> Plan:
    request = {"store": str(run.store.path), "order": to_document(spec)}
    with recording_stages(project, f"plan {run.id} at {spec.at}", Program.PLAN, **request) as stages:
        plan, stages.output = _plan_stages(project.folder, run, spec)
    return seal(plan.model_copy(update={"stages_run": stages.id}), run.store)
