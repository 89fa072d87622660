"""From a request for an experiment or a search to its sealed plan. Nothing runs."""

from collections.abc import Sequence
from typing import Any, TypeVar

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.store.runs import Run, Store
from runopsy_replay.asking.models import api_access, check_client
from runopsy_replay.asking.opinions import likely_tokens
from runopsy_replay.comparing import checks
from runopsy_replay.comparing.checks import Check
from runopsy_replay.comparing.judge_checks import OPINION, question_of
from runopsy_replay.experiments import suspects
from runopsy_replay.experiments.opinion_costs import price_of_asking
from runopsy_replay.experiments.plans import SEARCH, BlamePlan, ExperimentPlan, SampledPlan
from runopsy_replay.experiments.requests import BlameRequest, Sampling
from runopsy_replay.experiments.statistics import Count, stratified_verdict, verdict
from runopsy_replay.operations.approvals import seal
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.proposing import classify_tools, make_spec, propose
from runopsy_replay.operations.requests import ForkRules, HarmlessRules
from runopsy_replay.planning.changes import Resample, borrowed
from runopsy_replay.planning.content import Caveat
from runopsy_replay.planning.costs import cost_of, total_cost, with_cost_ceiling
from runopsy_replay.planning.fitting import fit_changes
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.planner import live_model_steps
from runopsy_replay.replaying.metering import charged, total
from runopsy_replay.routing.prefix import replayable
from runopsy_replay.routing.spec import SAME_CALL, ChangeData, ReplaySpec
from runopsy_replay.text.ranges import some

P = TypeVar("P", bound=SampledPlan)

_DEFAULT_SAMPLES, MOST_SAMPLES = 8, 1000
_SEARCH_FORKS, _FORKS_A_LOAN = 200, 3
_LEAST_TOKENS_A_FORK = 20_000
"""A run that failed early says little of what a fork that goes on will use."""


def _whole(value: Any, what: str, most: int = 10**15) -> int:
    if type(value) is not int or not 0 < value <= most:
        raise RunopsyError(f"The number of {what} must be a whole number from 1 to {most:,}, not {value!r}.")
    return value


def _harmless(spec: ReplaySpec) -> ReplaySpec:
    rules = spec.rules
    if rules.allows_calls or rules.allow_hosts or rules.allow_paths:
        raise Refused(
            "An experiment never performs an outside effect, so it takes no --allow, --repeat, --allow-host or "
            "--allow-path; use --stub, or declare in runopsy.toml what only reads."
        )
    return spec.model_copy(update={"fresh_random": True})


def _seal(
    kind: type[P],
    source: Run,
    base: Plan,
    check: Check | None,
    forks: int,
    tokens: int | None,
    more: list[Caveat],
    /,
    **fields: Any,
) -> P:
    name, is_function = checks.describe(check)
    for_the_judge = [0, 0]
    if question := question_of(name):
        for_the_judge = likely_tokens(source)
        price_of_asking(base.basis["folder"], question.model, for_the_judge, is_needed=base.rules.max_cost is not None)
        said = f"Each verdict is {OPINION}. Each fork's conversation is sent to it, within the ceiling."
        more = [*more, Caveat(code="model_opinion", message=said)]
    elif name is not None:
        said = "The check runs after each fork with your own rights, outside the isolation; keep it free of effects."
        more = [*more, Caveat(code="unconfined_check", message=said)]
    is_command = isinstance(check, str) and not question_of(check)
    if is_command and (missing := checks.scripts_nowhere(str(check), source, base.basis["folder"])):
        said = f"There is no {some(missing)} here or in the recording, so the check fails unless the agent writes it."
        more = [*more, Caveat(code="check_not_recorded", message=said)]
    caveats = {caveat.code: caveat for caveat in base.caveats if caveat.code != "live_model"}
    caveats |= {caveat.code: caveat for caveat in more if caveat.code not in (*caveats, "live_model")}
    usual = max(base.tokens, total(charged(live_model_steps(source, base, base.steps), source, base)).tokens)
    tokens = (
        forks * (max(3 * usual, _LEAST_TOKENS_A_FORK) + 3 * sum(for_the_judge))
        if tokens is None
        else _whole(tokens, "tokens")
    )
    fields |= {"check": name, "check_is_function": is_function, "ceiling": {"forks": forks, "tokens": tokens}}
    if base.rules.max_cost is not None:
        fields["ceiling"]["cost"] = base.rules.max_cost
    inherited = {key: value for key, value in base if key != "kind"}
    fields["caveats"] = list(caveats.values())
    plan = seal(kind.model_construct(**inherited | fields), source.store)
    if callable(check):
        checks.functions[plan.id] = check
    return plan


def _control(source: Run, spec: ReplaySpec, at: int) -> list[ChangeData]:
    """The same kind of change to what was recorded, so that the arms differ in nothing but its value."""
    kinds, step = {change["kind"] for change in spec.changes}, source.step(at)
    if kinds & {"result", "error"} and step.has_result:
        return [borrowed(step).data]
    return [SAME_CALL] if spec.call_change else [Resample().data]


def propose_experiment(
    project: Project, source: Run, spec: ReplaySpec, asked: Sampling, models: Sequence[str] = ()
) -> ExperimentPlan:
    """With several `models`, the spec names the first."""
    samples, check, stop_early = asked.samples or _DEFAULT_SAMPLES, asked.any_check, asked.stop_early
    models = list(dict.fromkeys(models)) if len(set(models)) > 1 else []
    if models and stop_early:
        raise RunopsyError("--stop-early settles a comparison of two arms; leave it out, or give one --model.")
    spec = with_cost_ceiling(spec, source, asked.max_cost, models)
    _whole(samples, "samples", MOST_SAMPLES)
    checks.describe(check)
    base, more = propose(project, source, _harmless(spec)), []
    if verdict(Count(samples, 0), Count(0, samples)) == "inconclusive":
        said = f"With {samples} an arm no outcome is significant; use --samples 4 or more."
        more.append(Caveat(code="few_samples", message=said))
    control = _control(source, spec, base.at)
    if control == spec.changes:
        said = "Both arms are the same fork, so this only measures how often it passes; give a change to compare."
        more.append(Caveat(code="no_change", message=said))
    fields: dict[str, Any] = {"samples": samples, "control": control, "stop_early": stop_early}
    live = live_model_steps(source, base, base.steps)
    arms = [cost_of(live), *([cost_of(live, model=name) for name in models] or [base.cost])]
    fields |= {"models": models, "estimate": total_cost(arms * samples)}
    if models:
        fields["summary"] = [
            f"model  -> {' | '.join(models)}" if it["kind"] == "model" else said
            for it, said in zip(base.changes, base.summary, strict=True)
        ]
    return _seal(ExperimentPlan, source, base, check, len(arms) * samples, asked.max_tokens, more, **fields)


def pooled(parts: Sequence[ExperimentPlan], store: Store, asked: Sampling) -> ExperimentPlan:
    """One experiment over the runs of these, with one approval and one ceiling."""
    first, samples = parts[0], parts[0].samples
    ceiling = first.ceiling.copy()
    ceiling["forks"] = sum(part.ceiling["forks"] for part in parts)
    ceiling["tokens"] = asked.max_tokens or sum(part.ceiling["tokens"] for part in parts)
    is_enough = stratified_verdict([(Count(samples, 0), Count(0, samples))] * len(parts)) != "inconclusive"
    parts = [
        part.model_copy(update={"caveats": [it for it in part.caveats if not (is_enough and it.code == "few_samples")]})
        for part in parts
    ]
    for part in parts:
        if obstacle := next((it for it in part.caveats if it.code == "not_executable"), None):
            raise RunopsyError(f"Run {part.run} cannot be forked, so leave it out. {obstacle.message}")
    others = [part.model_copy(update={"id": "", "stages_run": ""}) for part in parts[1:]]
    fields = {"ceiling": ceiling, "others": others, "estimate": total_cost(part.estimate for part in parts)}
    plan = seal(parts[0].model_copy(update=fields), store)
    if callable(check := asked.any_check):
        checks.functions[plan.id] = check
    return plan


def propose_blame(project: Project, source: Run, good: Run | None, asked: BlameRequest) -> BlamePlan:
    check, deterministic, guess = asked.any_check, asked.deterministic, asked.guess
    rules = ForkRules(**asked.model_dump(include=set(HarmlessRules.model_fields)), on_hold="stub")
    if deterministic and guess is not None:
        raise RunopsyError("A plain bisection has no use for a guess; give --deterministic or --guess, not both.")
    checks.describe(check)
    if not (finished := [step for step in replayable(source) if step.has_result and not step.parent]):
        raise RunopsyError(f"Run {source.id} has no finished step to blame; see `runopsy show {source.id}`.")
    if good is not None and (good.id == source.id or good.header.payloads == "hashes"):
        raise RunopsyError(f"Run {good.id} has no other results to lend; give --good a run that passed, with payloads.")
    if good is not None and check is None and good.status != "ok":
        raise RunopsyError(f"Run {good.id} ended as `{good.status}`; give --good a run that passed, or add --check.")
    first, last = (
        _harmless(make_spec(project, source, step.index, None, rules)) for step in (finished[0], finished[-1])
    )
    # A fork that starts before a bad read must be able to recover too, so each asks again all the reads that it can.
    reread, unsafe = suspects.split_reads(source, classify_tools(source, first)[0])
    base = propose(project, source, with_cost_ceiling(first.with_rules(reread=reread), source, asked.max_cost))
    steps = suspects.forkable(source, base)
    untold = suspects.only_reading(source, steps, unsafe)
    loans, lenders = suspects.to_borrow(source, good, steps) if good else ([], {})
    lent = {
        str(index): fit_changes(source, source.step(index), [borrowed(lender).data])[0]
        for index, lender in lenders.items()
    }
    # Some limits, such as an old checkpoint, only show in a fork that starts late.
    is_old = source.header.checkpoints == "start"
    late = propose(project, source, last).caveats if is_old or any(step.is_wire for step in finished) else []
    more = [it for it in late if is_old or it.code in ("slow_prefix", "skipped_commands")]
    if deterministic:
        said = "Each fork is believed at once, so a fork that could have ended otherwise leads to the wrong step."
        more = [*more, Caveat(code="assumed_deterministic", message=said)]
    if guess is not None:
        check_client(access := api_access(project.folder, guess, project.settings.redactor()))
        guess = access.model
        said = f"The run's steps are sent to {access}, for its guess, which counts toward the ceiling."
        more = [*more, Caveat(code="model_guess", message=said)]
    return _seal(
        BlamePlan,
        source,
        base,
        check,
        asked.max_forks or _SEARCH_FORKS + _FORKS_A_LOAN * len(loans),
        asked.max_tokens,
        more,
        suspects={
            "live": suspects.to_rerun(source, base, [it for it in steps if it.index not in untold]),
            "borrowed": loans,
        },
        good=good and good.id,
        not_asked_again=untold,
        deterministic=deterministic,
        search=SEARCH,
        guess=guess,
        lent=project.settings.redactor().tree(lent),
    )
