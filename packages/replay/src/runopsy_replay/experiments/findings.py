"""The report of an experiment or a search. Each is its `--json` document, and has its keys as attributes too."""

from typing import TYPE_CHECKING, Any, Literal, dataclass_transform

from runopsy_replay.experiments.guessing import Guess
from runopsy_replay.experiments.plans import Ceiling
from runopsy_replay.experiments.search import How, Sample
from runopsy_replay.planning.costs import dollars
from runopsy_replay.text.terminal import bullet, clean, table


@dataclass_transform(kw_only_default=True)
class _Fields(dict[str, object]):
    if not TYPE_CHECKING:  # A type checker knows only the declared attributes.

        def __getattr__(self, name: str) -> Any:
            if name not in self:
                raise AttributeError(f"a report has no {name!r}")
            return _Fields(self[name]) if type(self[name]) is dict else self[name]


def revived(document: Any) -> Any:
    """A report that was read from JSON, with its keys as attributes again at every depth."""
    if isinstance(document, dict):
        return _Fields({key: revived(value) for key, value in document.items()})
    return list(map(revived, document)) if isinstance(document, list) else document


def signed(difference: float) -> str:
    """An end of an interval that is near zero must still show which side of it it is on."""
    if abs(difference) < 1e-9:
        return "0%"
    return f"{difference:+.0%}" if abs(difference) >= 0.01 else f"{100 * difference:+.1g}%"


class ArmResult(_Fields):
    samples: int
    passed: int
    failed: int
    rate: float | None
    interval: list[float]
    apart: dict[str, int]


class ArmRow(ArmResult):
    """An arm, with what it took: in all, and the mean seconds of a fork's live model calls."""

    arm: str
    model: str | None
    tokens: int
    cost: float | None
    seconds: float
    p_value: float | None
    """Against the control."""


class Contrast(_Fields):
    treatment: ArmResult
    control: ArmResult
    difference: float | None
    interval: list[float]
    p_value: float

    def rows(self, labels: tuple[str, str]) -> list[str]:
        rows = []
        for label, arm in zip(labels, (self.treatment, self.control), strict=True):
            rate = "" if arm.rate is None else "{:.0%}  ({:.0%} to {:.0%})".format(arm.rate, *arm.interval)
            apart = f"  and {sum(arm.apart.values())} apart" if arm.apart else ""
            rows.append((label, f"{arm.passed} of {arm.samples} passed", rate + apart))
        if self.difference is not None:
            said = "{}  ({} to {})".format(*map(signed, (self.difference, *self.interval)))
            rows.append(("difference", f"exact p = {self.p_value:.2g}", said))
        return table(rows, indent="  ")


class StepEffect(Contrast):
    step: int
    until: int
    name: str
    how: str
    effect: float | None


class RunContrast(Contrast):
    run: str


class CandidateStep(_Fields):
    step: int
    kind: str
    name: str
    how: How
    probability: float


class Report(_Fields):
    version: int
    kind: Literal["experiment", "blame"]
    id: str
    run: str
    store: str
    check: str | None
    ceiling: Ceiling
    verdict: str
    reason: str
    forks: int
    tokens: int
    cost: float | None
    apart: dict[str, int]
    notes: list[str]
    caveats: list[dict[str, str]]
    samples: list[Sample]
    stages_run: str

    def lines(self) -> list[str]:
        raise NotImplementedError

    def __str__(self) -> str:
        cost = f" ({dollars(self.cost)})" if self.get("cost") else ""
        used = f"Used {self.forks:,} forks and {self.tokens:,} tokens{cost}."
        return "\n".join([*self.lines(), used, *(bullet("!", note) for note in self.notes)])

    __repr__ = __str__


def passes(arm: ArmResult) -> str:
    return f"{arm.passed} of {arm.samples}" + f", {sum(arm.apart.values())} apart" * bool(arm.apart)


def _cells(row: ArmRow) -> tuple[str, ...]:
    rate = "" if row.rate is None else "{:.0%} ({:.0%} to {:.0%})".format(row.rate, *row.interval)
    name = row.model or "as recorded"
    return name, passes(row), rate, f"{row.tokens:,}", dollars(row.cost), f"{row.seconds:.2f} s"


def _gain(row: Contrast) -> str:
    return signed(row.difference) if row.difference else ""


class ExperimentReport(Report, Contrast):
    at: int
    target: str
    change: list[str]
    arms: list[ArmRow]
    """The control is last. With several models, `treatment` is the best of them."""
    runs: list[RunContrast]

    def lines(self) -> list[str]:
        if len(self.get("runs", ())) < 2:  # type: ignore[arg-type]
            return self._of_all_runs()
        rows = [(row.run, passes(row.treatment), passes(row.control), _gain(row)) for row in self.runs]
        title, head = f"Experiment on {len(rows):,} runs: {self.verdict}", ("run", "with the change", "without", "")
        return [title, *self._of_all_runs()[1:], *table([head, *rows], indent="  "), ""]

    def _of_all_runs(self) -> list[str]:
        title = f"Experiment on run {self.run[:8]} at step {self.at} ({clean(self.target)}): {self.verdict}"
        if len(self.get("arms", ())) > 2:  # type: ignore[arg-type]
            head = ("model", "passed", "rate", "tokens", "cost", "time a fork")
            return [title, clean(self.reason), "", *table([head, *map(_cells, self.arms)], indent="  "), ""]
        return [title, self.reason, "", *self.rows(("with the change", "without")), ""]


class BlameReport(Report):
    step: int | None
    name: str | None
    how: How | None
    good: str | None
    candidates: list[CandidateStep]
    effects: list[StepEffect]
    search_effects: list[StepEffect]
    """As `effects`, without the samples of the confirmation."""
    confirmation: Contrast | None
    guess: Guess
    """Only if one was asked for."""

    def lines(self) -> list[str]:
        return [*self._finding(), *self._guess()]

    def _guess(self) -> list[str]:
        if "guess" not in self:
            return []
        model, step = self.guess["model"], self.guess["step"]
        if step is None:
            return [clean(f"{model} named none of the suspects: {self.guess['reply']}")]
        return [clean(f"Before any fork, {model} guessed step {step}.")]

    def _finding(self) -> list[str]:
        run, step = self.run[:8], self.step
        if self.confirmation is None and step is not None:
            return [f"Blame of run {run}: found step {step} ({clean(self.name)})", clean(self.reason), ""]
        if self.confirmation is None:
            likely = [row for row in self.candidates if row.probability >= 0.05]
            rows = [(row.step, row.name, row.how, f"{row.probability:.0%}") for row in likely]
            suspects = ["", "Unconfirmed suspects", *table(rows, indent="  ")] if rows else []
            return [f"Blame of run {run}: inconclusive", clean(self.reason), *suspects]
        confirming = [sample for sample in self.samples if sample["purpose"] == "confirm" and sample["at"] == step]
        passed = next(sample for sample in reversed(confirming) if sample["outcome"] == "passed" and sample["differed"])
        undone = f"step {step} {'changed' if self.how == 'live' else 'borrowed'}"
        return [
            f"Blame of run {run}: found step {step} ({clean(self.name)})",
            clean(self.reason),
            "",
            *self.confirmation.rows((undone, f"step {step} kept")),
            "",
            f"See a fork that passed with `runopsy diff {passed['run']}`.",
        ]
