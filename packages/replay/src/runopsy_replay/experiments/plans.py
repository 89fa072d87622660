"""Plans that cover many forks. Each is a fork's plan, with a check and a ceiling."""

from collections.abc import Sequence
from typing import Any, Literal, NotRequired

from typing_extensions import TypedDict

from runopsy_core.store.runs import Run
from runopsy_replay.comparing.judge_checks import describe_check
from runopsy_replay.experiments.search import Arm, How, Suspect
from runopsy_replay.planning.changes import Model, Resample, borrowed
from runopsy_replay.planning.content import Preconditions
from runopsy_replay.planning.costs import dollars
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.render import render_plan
from runopsy_replay.routing.spec import SAME_CALL, ChangeData, ReplaySpec
from runopsy_replay.text.ranges import steps_phrase
from runopsy_replay.text.terminal import clean

SEARCH = 2
"""It grows when blame chooses its forks in another way, since the person approved the way."""
MODEL_ARM = "model:"


class Ceiling(TypedDict):
    forks: int
    tokens: int
    cost: NotRequired[float]


class SampledPlan(Plan):
    check: str | None
    """A shell command, or the name of a function. None: the agent's own success decides."""
    check_is_function: bool
    ceiling: Ceiling
    environment: Any = None
    """For a run of a dataset: the variables that its program had."""

    @property
    def parts(self) -> "Sequence[SampledPlan]":
        """The plan for each run that is forked."""
        return [self]

    @property
    def covered(self) -> list[tuple[ReplaySpec, Preconditions]]:
        return [(part, part.basis) for part in self.parts]

    def changes_of(self, arm: Arm, source: Run) -> list[ChangeData]:
        raise NotImplementedError

    def spec_of(self, arm: Arm, source: Run, max_tokens: int) -> ReplaySpec:
        changes = self.changes_of(arm, source)
        fields = {"at": arm.at, "changes": changes, "todays_code": any(item["kind"] == "code" for item in changes)}
        return self.only_spec().model_copy(update=fields).with_rules(max_tokens=max_tokens)

    def terms(self) -> list[str]:
        """What the plan covers beyond one fork."""
        check = f"{self.check}(run, workspace)" if self.check_is_function else describe_check(self.check or "")
        ceiling = f"{self.ceiling['forks']:,} forks and {self.ceiling['tokens']:,} tokens"
        ceiling += f", and ${self.ceiling['cost']:g}" if "cost" in self.ceiling else ""
        return [
            f"Check: {clean(check)}" if check else "Check: none; the agent's own success decides.",
            f"Ceiling: {ceiling}. No outside effect is performed.",
        ]

    def text(self, colour: bool = False, done: int = 0) -> str:
        fork = super().text(colour).split("\n")
        head, body = fork[: 1 + len(self.summary)], fork[1 + len(self.summary) :]
        if isinstance(self, BlamePlan):
            head = [f"Find the step that decided run {self.run[:8]}"]
        resuming = [f"Resuming: {done} forks are done, and are not run again."] if done else []
        return "\n".join([*head, *self.terms(), *resuming, *body])


class ExperimentPlan(SampledPlan):
    kind: Literal["experiment"] = "experiment"  # type: ignore[assignment]
    samples: int
    """How many forks each arm has."""
    control: list[ChangeData]
    stop_early: bool
    models: list[str] = []
    """If several are compared: each has an arm, in place of the one treatment."""
    estimate: float | None = None
    """What all forks would cost if each went as the recording did."""
    others: list["ExperimentPlan"] = []
    """The same change to further runs. The check and the ceiling are this plan's, and cover them all."""

    @property
    def parts(self) -> Sequence["ExperimentPlan"]:
        return [self, *self.others]

    @property
    def arms(self) -> list[Arm]:
        treatments = [f"{MODEL_ARM}{name}" for name in self.models] or ["treatment"]
        hows = (*treatments, "control")
        return [Arm(how, part.at, number) for number, part in enumerate(self.parts) for how in hows]

    def changes_of(self, arm: Arm, source: Run) -> list[ChangeData]:
        if arm.how.startswith(MODEL_ARM):
            others = [change for change in self.changes if change["kind"] != "model"]
            return [*others, Model(arm.how.removeprefix(MODEL_ARM)).data]
        return self.changes if arm.how == "treatment" else self.control

    def terms(self) -> list[str]:
        said = f"Experiment: {self.samples} forks with the change and {self.samples} without"
        if self.models:
            names = clean(", ".join(self.models))
            said = f"Experiment: {self.samples} forks each with {names}, and {self.samples} as recorded"
        if any(change["kind"] in ("result", "error") for change in self.control):
            said += f", where step {self.at} keeps its recorded result"
        said += "; it stops once the verdict is settled." if self.stop_early else "."
        tokens = sum(self.parts[arm.part].tokens for arm in self.arms) * self.samples
        estimate = f"Estimate: {tokens:,} tokens in all ({dollars(self.estimate)})."
        runs = f"That is for each of {len(self.parts):,} runs, with one verdict for them all."
        return [said, *[runs] * bool(self.others), *[estimate] * bool(tokens), *super().terms()]

    def text(self, colour: bool = False, done: int = 0) -> str:
        shown = {caveat.message for caveat in self.caveats}
        others = (
            render_plan(
                part.model_copy(update={"caveats": [it for it in part.caveats if it.message not in shown]}), colour
            )
            for part in self.others
        )
        return "\n\n".join([super().text(colour, done), *others])


class BlamePlan(SampledPlan):
    kind: Literal["blame"] = "blame"  # type: ignore[assignment]
    suspects: dict[How, list[Suspect]]
    good: str | None
    lent: dict[str, ChangeData]
    """By step, what the good run has in its place."""
    not_asked_again: list[int] = []
    """The reads that are no suspects, because the run later acted where they read."""
    deterministic: bool = False
    search: int = 1
    """The `SEARCH` that it was made for."""
    guess: str | None = None
    """The model that is asked first which step it suspects."""

    def changes_of(self, arm: Arm, source: Run) -> list[ChangeData]:
        if arm.how == "borrowed":
            return [self.lent[str(arm.at)]]
        if arm.how == "repeated":
            return [SAME_CALL]
        return [(borrowed(source.step(arm.at)) if arm.how == "kept" else Resample()).data]

    def rerun_by(self, arm: Arm) -> set[int]:
        """The suspects that run again in such a fork."""
        return {it["step"] for suspects in self.suspects.values() for it in suspects if it["step"] >= arm.first_live}

    def terms(self) -> list[str]:
        lines = []
        for how, suspects in self.suspects.items():
            steps = steps_phrase([suspect["step"] for suspect in suspects]) if suspects else "no step"
            if how == "live":
                lines.append(f"Search: forks run again from {steps}; what comes before is reused.")
            elif self.good:
                lines.append(f"Borrow: {steps} may get the result of run {self.good[:8]}.")
        if self.not_asked_again:
            steps = steps_phrase(self.not_asked_again)
            lines.append(f"Not asked again: {steps}, since the run later acted there. --live NAME asks all the same.")
        if self.guess:
            lines.append(f"Guess: {clean(self.guess)} reads the run first, and the search favours its suspect.")
        return lines + super().terms()


KINDS: dict[str, type[SampledPlan]] = {"experiment": ExperimentPlan, "blame": BlamePlan}
