"""What an experiment or a search found, as plain data."""

import shlex
from collections import Counter
from collections.abc import Callable
from itertools import pairwise
from typing import Any, TypeVar

from runopsy_core.store.runs import Run
from runopsy_replay.comparing.checks import never_started
from runopsy_replay.comparing.judge_checks import describe_check, question_of
from runopsy_replay.experiments import statistics
from runopsy_replay.experiments.findings import (
    ArmResult,
    ArmRow,
    BlameReport,
    CandidateStep,
    Contrast,
    ExperimentReport,
    Report,
    RunContrast,
    StepEffect,
)
from runopsy_replay.experiments.guessing import Guess
from runopsy_replay.experiments.plans import MODEL_ARM, BlamePlan, ExperimentPlan, SampledPlan
from runopsy_replay.experiments.search import Arm, Finding, Sample, Search, control_of, tally
from runopsy_replay.planning.costs import total_cost
from runopsy_replay.text.ranges import some, steps_phrase
from runopsy_replay.views.command_lines import flags

R = TypeVar("R", bound=Report)
_Test = Callable[[statistics.Count, statistics.Count], float]
_APART = {
    "diverged": "left the recording before the fork step",
    "provider_lost": "lost the model's provider",
    "later_world": "read a later world",
    "held": "stopped at a held call",
    "ceiling": "ran out of tokens",
    "interrupted": "did not finish",
    "check_error": "broke the check",
}


def _apart(samples: list[Sample]) -> dict[str, int]:
    return dict(Counter(sample["outcome"] for sample in samples if sample["outcome"] in _APART))


def _arm(samples: list[Sample]) -> ArmResult:
    count = tally(samples)
    rate, interval = count.rate if count.total else None, list(statistics.rate_interval(count))
    return ArmResult(samples=count.total, **count._asdict(), rate=rate, interval=interval, apart=_apart(samples))


def _contrast(treatment: list[Sample], control: list[Sample], test: _Test = statistics.p_different) -> Contrast:
    """`test` is the one that the verdict beside it rests on."""
    arms = tally(treatment), tally(control)
    return Contrast(
        treatment=_arm(treatment),
        control=_arm(control),
        difference=statistics.stratified_difference([arms]),
        interval=list(statistics.tested_interval([arms], test(*arms))),
        p_value=statistics.p_different(*arms),
    )


def _broken_check(plan: SampledPlan, samples: list[Sample]) -> str | None:
    """Why no number of forks would help, if the check is at fault."""
    checked = [sample for sample in samples if sample["outcome"] in ("passed", "failed", "check_error")]
    if plan.check and checked and all(it["outcome"] == "check_error" or never_started(it["detail"]) for it in checked):
        said = checked[0]["detail"]
        return (
            f"The check could not run on any fork (`{said}`). Correct it; more forks or a higher ceiling cannot help."
        )
    return None


def _why_inconclusive(treatment: list[Sample], control: list[Sample]) -> str:
    both, forks = tally(treatment + control), len(treatment + control)
    if not (tally(treatment).total and tally(control).total):
        return "An arm has no fork that could be judged, so there is nothing to compare."
    if 2 * both.total < forks:
        return f"Only {both.total} of {forks} forks could be judged; mend what set the others apart."
    if not both.passed:
        return "No fork passed, with the change or without; see that the check can pass, or try another change."
    if not both.failed:
        return "Every fork passed, with the change and without, so the failure did not come again or is not checked."
    return "Chance could explain the difference; more samples would narrow the interval."


def _notes(samples: list[Sample]) -> list[str]:
    notes = []
    for outcome, count in _apart(samples).items():
        first = next(sample for sample in samples if sample["outcome"] == outcome)
        notes.append(f"Counted apart: {count} {_APART[outcome]}, such as run {first['run']} ({first['detail']}).")
    if reads := sorted({sample["detail"] for sample in samples if sample["outcome"] == "later_world"}):
        way_on = shlex.join(flags(live=reads[:4]))
        notes.append(
            f"To judge those forks with today's answers, add {way_on}; or give the reads a result with --stub."
        )
    if held := Counter(name for sample in samples for name in sample["held"]):
        notes.append(f"Held, and never performed: {some([f'{name} x{count}' for name, count in held.items()], 8)}.")
    said = Counter(sample["detail"] for sample in samples if sample["outcome"] == "failed" and sample["detail"])
    if said and not tally(samples).passed:
        notes.append(f"No fork passed. The commonest failure: {said.most_common(1)[0][0]}")
    return notes


def _report(kind: type[R], plan: SampledPlan, samples: list[Sample], /, **fields: Any) -> R:
    misleading = ["few_samples"] if _broken_check(plan, samples) else []
    return kind(
        **plan.model_dump(mode="json", include={"version", "kind", "id", "run", "store", "check", "ceiling"}),
        caveats=[caveat.model_dump(mode="json") for caveat in plan.caveats if caveat.code not in misleading],
        **fields,
        forks=len(samples),
        tokens=sum(sample["tokens"] for sample in samples),
        cost=total_cost(sample.get("cost") for sample in samples),
        apart=_apart(samples),
        notes=[f"Judged by {describe_check(plan.check or '')}."] * bool(question_of(plan.check)) + _notes(samples),
        samples=samples,
    )


def _of_part(samples: list[Sample], how: str, part: int) -> list[Sample]:
    return [sample for sample in samples if (sample["arm"], sample.get("part", 0)) == (how, part)]


def strata_of(plan: ExperimentPlan, samples: list[Sample], how: str) -> list[statistics.Stratum]:
    """For each run, the arm `how` and the control."""
    parts = range(len(plan.parts))
    return [(tally(_of_part(samples, how, part)), tally(_of_part(samples, "control", part))) for part in parts]


def _arm_row(plan: ExperimentPlan, samples: list[Sample], how: str) -> ArmRow:
    own = [sample for sample in samples if sample["arm"] == how]
    fields: dict[str, Any] = {
        **_arm(own),
        "arm": how,
        "model": how.removeprefix(MODEL_ARM) if how.startswith(MODEL_ARM) else None,
        "tokens": sum(sample["tokens"] for sample in own),
        "cost": total_cost(sample.get("cost") for sample in own),
        "seconds": round(sum(sample.get("seconds", 0) for sample in own) / max(1, len(own)), 3),
        "p_value": None if how == "control" else statistics.p_stratified(strata_of(plan, samples, how)),
    }
    return ArmRow(**fields)


def experiment_report(plan: ExperimentPlan, samples: list[Sample], at_ceiling: bool) -> ExperimentReport:
    by_arm = {arm.how: [sample for sample in samples if sample["arm"] == arm.how] for arm in plan.arms}
    control = by_arm["control"]
    rows = [_arm_row(plan, samples, how) for how in by_arm]
    best = max(rows[:-1], key=lambda row: -1 if row.rate is None else row.rate)
    treatment = by_arm[best.arm]
    strata = strata_of(plan, samples, best.arm)
    # The best of several looks good by chance more often than one alone.
    p_value = min(1.0, statistics.p_stratified(strata) * (len(plan.models) or 1))
    verdict = statistics.stratified_verdict(strata) if p_value <= statistics.ALPHA else "inconclusive"
    if verdict == "inconclusive":
        reason = _broken_check(plan, samples) or _why_inconclusive(treatment, control)
    else:
        subject, often = "The runs pass" if plan.others else "The run passes", "more" if verdict == "helps" else "less"
        reason = f"{subject} {often} often with the change than chance explains."
    if plan.models:
        reason = f"{best.model} did best, and is compared with the run as recorded. {reason}"
    if at_ceiling:
        limit = "tokens or cost" if "cost" in plan.ceiling else "tokens"
        cure = "--max-tokens and --max-cost raise those" if "cost" in plan.ceiling else "--max-tokens raises that"
        reason += f" The ceiling of {limit} ended it after {len(samples)} forks; {cure}."
    elif len(samples) < len(plan.arms) * plan.samples:
        reason += f" It stopped after {len(samples)} forks, as the rest could not alter the verdict."
    fields = {
        "at": plan.at,
        "target": plan.target,
        "change": plan.summary,
        "arms": rows,
        **_contrast(treatment, control),
        "difference": statistics.stratified_difference(strata),
        "interval": list(statistics.tested_interval(strata, p_value)),
        "p_value": p_value,
        "runs": [
            RunContrast(run=part.run, **_contrast(_of_part(samples, best.arm, n), _of_part(samples, "control", n)))  # type: ignore[arg-type]
            for n, part in enumerate(plan.parts)
        ],
    }
    return _report(ExperimentReport, plan, samples, verdict=verdict, reason=reason, **fields)


def _effects(source: Run, search: Search, samples: list[Sample]) -> list[StepEffect]:
    """For each step that was forked at, its forks against those that start next."""
    by_arm: dict[Arm, list[Sample]] = {}
    for sample in samples:
        if tally([sample]).total:
            by_arm.setdefault(Arm(sample["arm"], sample["at"]), []).append(sample)
    rerun = sorted((arm for arm in by_arm if arm.how in ("live", "kept")), key=lambda arm: (arm.at, arm.how == "kept"))
    pairs = [
        (arm, later.at - (later.how == "live"), by_arm[later]) for arm, later in pairwise(rerun) if arm.how == "live"
    ]
    unchanged = [sample for arm in rerun for sample in by_arm[arm]]
    for suspect in search.suspects.get("borrowed", ()):
        if (arm := Arm("borrowed", suspect["step"])) in by_arm and unchanged:
            pairs.append((arm, arm.at, by_arm.get(control_of(suspect), unchanged)))
    rows = []
    for arm, until, control in sorted(pairs, key=lambda pair: pair[0].at):
        contrast = _contrast(by_arm[arm], control)
        place = {"step": arm.at, "until": until, "name": source.step(arm.at).name, "how": arm.how}
        rows.append(StepEffect(**place, effect=contrast.difference, **contrast))  # type: ignore[arg-type]
    return rows


def _candidates(source: Run, search: Search, finding: Finding) -> list[CandidateStep]:
    rows = [
        CandidateStep(step=step.index, kind=step.kind, name=step.name, how=how, probability=probability)
        for how, suspects in search.suspects.items()
        if finding.how in (None, how) and search.samples
        for suspect, probability in zip(suspects, search.belief(how).causes, strict=True)
        if (step := source.step(suspect["step"]))
    ]
    return sorted(rows, key=lambda row: (row.step != finding.step, -row.probability))[:5]


def _blame_reason(plan: BlamePlan, search: Search, finding: Finding) -> str:
    if finding.ending == "found":
        undone = "runs again" if finding.how == "live" else f"has the result of run {plan.good}"
        if plan.deterministic:
            assumed = "That assumes that forks are deterministic; nothing was confirmed."
            return f"The run recovers when that step {undone}. {assumed}"
        return f"The run recovers when that step {undone}, and far less often when it stays as recorded."
    if finding.ending == "no_cause" and not tally(search.samples).passed:
        hint = "" if plan.good else " If a result is bad every time, --good RUN borrows from a run that passed."
        return f"No fork passed, wherever it started.{hint}"
    return {
        "drawn": f"The outcome is decided just before step {finding.step}, and not by it: look for a random draw "
        "in the program there.",
        "no_cause": "Forks pass about as often wherever they start, so no single step stands out.",
        "unconfirmed": "No suspect held up on fresh samples.",
        "ceiling": "The ceiling was reached first; --max-forks and --max-tokens raise it.",
        "unusable": "Too few forks could be judged.",
        "passes": "The run passes as it was recorded, so there is no failure to explain; --check says what failing is.",
    }[finding.ending]


def _untold(plan: BlamePlan, source: Run) -> str:
    """A read that was not asked again may be the cause."""
    steps = [source.step(index) for index in plan.not_asked_again]
    if not steps:
        return ""
    return (
        f" It could not tell whether {steps_phrase([step.index for step in steps])} decided it, since the run later "
        f"acted where that reads; {shlex.join(flags(live=steps[0].name))} asks again all the same."
    )


def blame_report(plan: BlamePlan, source: Run, search: Search, finding: Finding, guess: Guess | None) -> BlameReport:
    step = source.step(finding.step) if finding.ending == "found" and finding.step else None
    confirming = {sample["run"] for sample in (*finding.treatment, *finding.control)} if step else set()
    return _report(
        BlameReport,
        plan,
        search.samples,
        verdict="found" if step else "inconclusive",
        step=step and step.index,
        name=step and step.name,
        how=step and finding.how,
        good=plan.good,
        reason=_broken_check(plan, search.samples)
        or _blame_reason(plan, search, finding) + ("" if step or finding.ending == "passes" else _untold(plan, source)),
        candidates=_candidates(source, search, finding),
        effects=_effects(source, search, search.samples),
        search_effects=_effects(source, search, [it for it in search.samples if it["run"] not in confirming]),
        confirmation=_contrast(list(finding.treatment), list(finding.control), statistics.p_greater)
        if confirming
        else None,
        **({"guess": guess} if guess else {}),
    )
