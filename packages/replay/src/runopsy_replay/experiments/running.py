"""From the plan of an experiment or a search to its report, in recorded stages: load, approve, check, sample, judge."""

import contextlib
import json
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_core.errors import Refused
from runopsy_core.store.runs import Run, Store
from runopsy_replay.comparing import checks
from runopsy_replay.experiments import reports, shelf
from runopsy_replay.experiments.beliefs import OF_A_BISECTION
from runopsy_replay.experiments.findings import Report
from runopsy_replay.experiments.guessing import Guess, ask_for_guess, question_about, with_guess
from runopsy_replay.experiments.opinion_costs import price_of_asking
from runopsy_replay.experiments.plans import KINDS, SEARCH, BlamePlan, ExperimentPlan, SampledPlan
from runopsy_replay.experiments.progress import open_progress
from runopsy_replay.experiments.sampler import Sampler
from runopsy_replay.experiments.search import (
    UNUSABLE_AFTER,
    Arm,
    Draw,
    Finding,
    Over,
    Sample,
    Search,
    control_of,
    tally,
)
from runopsy_replay.experiments.statistics import are_settled
from runopsy_replay.experiments.thrifty_search import ThriftySearch
from runopsy_replay.operations import approvals
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.stages import Program, already_spent, recording_stages, stage
from runopsy_replay.planning.documents import Document
from runopsy_replay.replaying.metering import Charge
from runopsy_replay.text.progress import Meter, silent
from runopsy_replay.workers import Workers


class StepBisection(Search):
    priors = OF_A_BISECTION

    def _seek(self) -> None:
        live = self.suspects.get("live", [])
        lost = bisect_left(live, True, key=lambda suspect: not self._passes(Arm("live", suspect["step"])))
        if lost:
            # If every fork passed, the last step may be the cause, or the failure may not come again at all.
            if lost < len(live) or not self._passes(control_of(live[-1])):
                raise Over(Finding("found", live[lost - 1]["step"], "live"))
            return
        for suspect in self.suspects.get("borrowed", []):
            if self._passes(Arm("borrowed", suspect["step"])):
                raise Over(Finding("found", suspect["step"], "borrowed"))

    def _passes(self, arm: Arm) -> bool:
        for _ in range(UNUSABLE_AFTER):
            if (count := tally(self._take("bisect", [arm]))).total:
                return bool(count.passed)
        raise Over(Finding("unusable"))


def _compare_arms(plan: ExperimentPlan, draw: Draw, jobs: int) -> tuple[list[Sample], bool]:
    """The samples, and whether the ceiling cut them short. Arms alternate, so that a provider's drift hits both."""
    samples: list[Sample] = []
    while left := plan.samples - len(samples) // len(plan.arms):
        if plan.stop_early and samples and are_settled(reports.strata_of(plan, samples, "treatment"), left):
            break
        arms = plan.arms * (min(left, jobs) if plan.stop_early else left)
        samples += (taken := draw("compare", arms))
        if len(taken) < len(arms):
            return samples, True
    return samples, False


def _stages(plan: SampledPlan, source: Run, work: dict[str, Callable[..., Any]]) -> Report:
    def draw(purpose: str, arms: list[Arm]) -> list[Sample]:
        sample: Callable[..., list[Sample]] = work["sample"]
        return stage(
            "sample", "external", sample, purpose=purpose, arms=[list(arm if arm.part else arm[:2]) for arm in arms]
        )

    def judged(report: Report) -> Report:
        outline = {key: report[key] for key in ("verdict", "step", "reason", "forks") if key in report}
        report.update(stage("judge", "read", lambda forks: outline, forks=report.forks))
        return report

    stage("load", "read", lambda plan: source.id, plan=plan.id)
    width = stage("approve", "external", work["approve"], plan=plan.id)["width"]
    if isinstance(plan, ExperimentPlan):
        return judged(reports.experiment_report(plan, *_compare_arms(plan, draw, width)))
    assert isinstance(plan, BlamePlan)
    passes = stage("check", "external", work["check"], run=source.id) == "passed"
    guess = stage("guess", "external", work["guess"], model=plan.guess) if plan.guess and not passes else None
    searcher = StepBisection if plan.deterministic else ThriftySearch
    search = searcher(with_guess(plan.suspects, guess), draw, width)
    return judged(reports.blame_report(plan, source, search, Finding("passes") if passes else search.run(), guess))


def _outline(report: Report) -> Any:
    """As plain JSON, so that the stored run names no type of ours."""
    return json.loads(
        json.dumps(
            {
                key: report[key]
                for key in report
                if key not in ("samples", "caveats", "effects", "search_effects", "arms", "runs", "cost")
            }
        )
    )


def run_again(store: str, document: Document) -> Any:
    """The program of the stages. Its approval is spent, so its forks can only reuse the samples."""
    plan = KINDS[document["kind"]].model_validate(document)
    return _outline(
        _stages(
            plan, Store(store).load(plan.run), dict.fromkeys(("approve", "check", "guess", "sample"), already_spent)
        )
    )


def _check_of(plan: SampledPlan) -> checks.Check | None:
    if plan.check_is_function and plan.id not in checks.functions:
        raise Refused(f"The check {plan.check} is a function of the process that made this plan; execute it there.")
    return checks.functions.get(plan.id, plan.check)


def run_sampled(
    project: Project,
    document: Document,
    confirm: Callable[[SampledPlan, int], None],
    workers: Workers,
    meter: Meter = silent,
) -> Report:
    """Execute a plan once `confirm`, which is also told how many samples are done already, has let it through."""
    store = project.store
    plan, source = approvals.admit(document, store, KINDS[document["kind"]])
    if isinstance(plan, BlamePlan) and plan.search != SEARCH:
        raise Refused("This plan is stale: an earlier release made it, for another search; run `runopsy blame` again.")
    sources = [source, *(approvals.current_source(store, part, part.basis) for part in plan.parts[1:])]
    judge = checks.Judge(_check_of(plan), plan.basis["folder"], plan.timeout, workers.stopping.is_set)
    samplers: list[Sampler] = []

    def approve(**_: str) -> dict[str, int]:
        confirm(plan, progress.done)
        with calls.unrecorded():
            width = progress.begin(stages.id, workers.jobs)
            shelf.keep_begun(store, plan)
            total = plan.ceiling["forks"] if isinstance(plan, ExperimentPlan) else None
            advance = cleanup.enter_context(meter("Forking", total))
            samplers.append(Sampler(plan, sources, project.services_for, judge, progress, workers, lambda: advance(1)))
        return {"width": width}

    def check(run: str) -> str:
        if plan.check and source.header.checkpoints == "start" and plan.files is not None:
            return "unknown"  # How it left its files was not recorded.
        with calls.unrecorded():
            return samplers[0].judge_the_recording().outcome

    def guess(model: str) -> Guess:
        assert isinstance(plan, BlamePlan)
        with calls.unrecorded():
            # A search that resumes must start from the same guess, or it would ask for other forks.
            if (kept := progress.read("guess")) is None:
                progress.write("guess", kept := dict(ask_for_guess(project, source, plan, model)))
            tokens = [len(question_about(source, [step.index for step in source.steps])) // 3, len(kept["reply"])]
            cost = price_of_asking(plan.basis["folder"], model, tokens, is_needed="cost" in plan.ceiling)
            samplers[0].count(Charge(sum(tokens), cost))
        return Guess(model=kept["model"], step=kept["step"], reply=kept["reply"])

    def sample(purpose: str, arms: list[Any]) -> list[Sample]:
        with calls.unrecorded():
            return samplers[0].draw(purpose, [Arm(*arm) for arm in arms])

    title = f"{plan.kind} {plan.run[:8]}"
    with (
        open_progress(store, plan, document) as progress,
        recording_stages(project, title, Program.SAMPLE, store=str(store.path), document=document) as stages,
        contextlib.ExitStack() as cleanup,
    ):
        try:
            report = _stages(plan, source, {"approve": approve, "check": check, "guess": guess, "sample": sample})
        except BaseException:
            # While the lock is held, so that a resumed experiment finds every fork ended.
            workers.shutdown(cancel_futures=True)
            raise
        stages.output = _outline(report)
        report["stages_run"] = stages.id
        with calls.unrecorded():
            shelf.keep_report(store, report)
            progress.finish()
    return report
