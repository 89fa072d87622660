"""The pages of a blame, an experiment and a replay. Each is drawn from the command's JSON document."""

from collections import Counter

from runopsy_core.store.runs import Run
from runopsy_replay.experiments.findings import (
    ArmResult,
    ArmRow,
    BlameReport,
    Contrast,
    ExperimentReport,
    Report,
    RunContrast,
    passes,
    signed,
)
from runopsy_replay.pages.page import Page, PageRow, Section, render
from runopsy_replay.pages.plot import Estimate, Plot
from runopsy_replay.pages.texts import as_text, side_by_side
from runopsy_replay.pages.timelines import family, first_place, timeline
from runopsy_replay.planning.costs import dollars
from runopsy_replay.suites.records import ItemResult, ReplayReport
from runopsy_replay.suites.render import headline, item_cost, status_counts, status_word, totals
from runopsy_replay.text.amounts import counted

_UNDONE = {"live": "Run again from here", "borrowed": "Borrowed here"}


def _rate(arm: ArmResult) -> str:
    low, high = arm.interval
    apart = "".join(f"; {count} counted apart ({why})" for why, count in arm.apart.items() if count)
    return f"{arm.passed} of {arm.samples} passed ({low:.0%} to {high:.0%}){apart}"


def _difference(value: float | None, measured: Contrast) -> str:
    if value is None:
        return "not measured"
    low, high = measured.interval
    return f"{signed(value)} ({signed(low)} to {signed(high)}), p = {measured.p_value:.2g}"


def _arms(measured: Contrast, value: float | None, treated: str, untreated: str) -> str:
    return (
        f"{treated}: {_rate(measured.treatment)}\n{untreated}: {_rate(measured.control)}\n"
        f"Difference: {_difference(value, measured)}"
    )


def _report_page(title: str, report: Report, run: Run) -> Page:
    check = report.check or "the agent's own success"
    cost = f" ({dollars(report.cost)})" if report.get("cost") else ""
    return Page(
        title,
        report.verdict,
        [report.reason, f"Check: {check}. {report.forks:,} forks, {report.tokens:,} tokens{cost}."],
        caveats=[*(caveat["message"] for caveat in report.caveats), *report.notes],
        current=[run.id],
    )


def _sample_of(report: Report, arm: str, at: int | None = None) -> str | None:
    """A fork of that arm which ended as most of them did."""
    samples = [sample for sample in report.samples if sample["arm"] == arm and at in (None, sample["at"])]
    outcomes = Counter(sample["outcome"] for sample in samples)
    return max(samples, key=lambda sample: outcomes[sample["outcome"]])["run"] if samples else None


def _blame_plot(report: BlameReport) -> Plot:
    measured: dict[tuple[int, str], tuple[Contrast, str]] = {
        (effect.step, effect.how): (effect, "in the search") for effect in report.search_effects
    }
    if report.confirmation and report.step:
        measured[report.step, report.how or "live"] = (report.confirmation, "on fresh samples")
    estimates = [
        Estimate(
            step,
            f"step {step}" if len(measured) <= 4 else str(step),
            contrast.difference,
            contrast.interval[0],
            contrast.interval[1],
            f"Step {step}, {_UNDONE[how].lower()}: {_difference(contrast.difference, contrast)}, {where}",
            step,
            chosen=(step, how) == (report.step, report.how),
            hollow=how == "borrowed",
            run=_sample_of(report, how, step),
        )
        for (step, how), (contrast, where) in sorted(measured.items())
        if contrast.difference is not None
    ]
    said = (
        "How much more often the check passes when the run is done again from this step than when the step "
        "is kept, with its interval."
    )
    if report.confirmation:
        said += " The blue point is measured on the confirming samples alone."
    if any(it.hollow for it in estimates):
        said += " A hollow point has the good run's result instead."
    return Plot("Effect by step", said, estimates)


def blame_summary(report: BlameReport, run: Run) -> Page:
    """The top of the page: the verdict, the caveats and the plot."""
    said = f"step {report.step} ({report.name}) decided it" if report.step else "no step found"
    page = _report_page(f"Blame of run {run.id[:8]}: {said}", report, run)
    page.plot = _blame_plot(report)
    return page


def blame_evidence(report: BlameReport) -> dict[int, list[Section]]:
    """By step. No sample counts both for the search and for the confirmation."""
    evidence: dict[int, list[Section]] = {}
    if (confirmed := report.confirmation) and report.step:
        text = _arms(confirmed, confirmed.difference, _UNDONE[report.how or "live"], "Kept as recorded")
        evidence[report.step] = [Section("Confirmation on fresh samples", text)]
    for effect in report.search_effects:
        if effect.effect is not None:
            text = _arms(effect, effect.effect, _UNDONE[effect.how], "Kept as recorded")
            evidence.setdefault(effect.step, []).append(Section("Evidence from the search", text))
    return evidence


def blame_page(report: BlameReport, run: Run) -> str:
    found, page, evidence = report.step, blame_summary(report, run), blame_evidence(report)
    page.tree = family(run)
    chances = {candidate.step: candidate.probability for candidate in reversed(report.candidates)}
    page.rows = [
        row._replace(
            action="decisive" if row.number == found else "tested" if row.number in evidence else row.action,
            reason=f"candidate, probability {chances[row.number]:.0%}" if row.number in chances else row.reason,
            sections=[*evidence.get(row.number, ()), *row.sections],
            notable=row.number in evidence or row.number in chances,
        )
        for row in timeline(run)
    ]
    page.focus = first_place(
        row.number == (found or max(chances, key=chances.__getitem__, default=0)) for row in page.rows
    )
    return render(page)


def run_rows(report: Report) -> list[tuple[str, str, str, str]]:
    """For an experiment over several runs: each run, its two arms, and their difference."""
    rows: list[RunContrast] = getattr(report, "runs", [])
    return [
        (row.run, passes(row.treatment), passes(row.control), "" if row.difference is None else signed(row.difference))
        for row in rows
        if len(rows) > 1
    ]


def experiment_summary(report: ExperimentReport, run: Run) -> Page:
    several = len(run_rows(report))
    where = (
        f"{several:,} runs at {report.target}" if several else f"run {run.id[:8]} at step {report.at} ({report.target})"
    )
    page = _report_page(f"Experiment on {where}", report, run)
    arms = {"With the change": report.treatment, "Without it": report.control}
    models = [ArmRow(**row) for row in rows] if len(rows := getattr(report, "arms", ())) > 2 else []
    page.lines = [
        *(f"Change: {change}" for change in report.change),
        *page.lines,
        *_arms(report, report.difference, *arms).split("\n"),
        *["The difference and its test compare the arms only within each run."] * bool(several),
        *(
            f"{row.model or 'As recorded'}: {_rate(row)}; {row.tokens:,} tokens, "
            f"{dollars(row.cost)}, {row.seconds:.2f} s"
            for row in models
        ),
    ]
    page.plot = Plot(
        "Pass rate",
        "The share of samples that passed the check, with its interval.",
        [
            Estimate(
                place,
                name,
                arm.rate,
                arm.interval[0],
                arm.interval[1],
                _rate(arm),
                chosen=place == 0,
                run=_sample_of(report, ("treatment", "control")[place]),
            )
            for place, (name, arm) in enumerate(arms.items())
            if arm.rate is not None
        ],
    )
    return page


def experiment_page(report: ExperimentReport, run: Run) -> str:
    page = experiment_summary(report, run)
    page.tree, page.rows_title = family(run), "Samples"
    runs = run_rows(report)
    page.lines = [*page.lines, *("Run {}: {} with the change; {} without. {}".format(*row) for row in runs)]
    page.rows = [
        PageRow(
            number,
            str(sample["arm"]),
            sample["outcome"],
            sample["detail"] or "",
            f"run {sample['run']}" + (f", a fork of {runs[sample.get('part', 0)][0]}" if runs else ""),
            [Section("Sample", as_text(sample))],
            notable=sample["outcome"] != "passed",
        )
        for number, sample in enumerate(report.samples, 1)
    ]
    return render(page)


def report_page(report: Report, run: Run) -> str:
    if isinstance(report, BlameReport):
        return blame_page(report, run)
    assert isinstance(report, ExperimentReport)
    return experiment_page(report, run)


def item_row(number: int, item: ItemResult) -> PageRow:
    old, new = (None if output is None else as_text(output) for output in (item["old_output"], item["new_output"]))
    held = "\n".join(f"{hold['name']}: {hold['reason']}" for hold in item["held"])
    sections = [
        Section("Error", item["error"] or ""),
        Section("First difference", as_text(item["first_difference"]) if item["first_difference"] else ""),
        Section("Held, not performed", held),
        Section(
            "Put down to noise" if item.get("noise") else "Not compared",
            "\n".join(part["what"] for part in item.get("not_compared", ())),
        ),
        Section("Output", side_by_side(old, new)),
        Section("Used", item_cost(item)),
        Section(
            "Step by step", f"runopsy diff {item['replay']}" if item["replay"] and status_word(item) != "same" else ""
        ),
    ]
    shown = [section for section in sections if section.content]
    return PageRow(
        number,
        item["name"],
        status_word(item),
        headline(item),
        item["title"] or "",
        shown,
        notable=status_word(item) != "same",
    )


def replay_summary(report: ReplayReport) -> Page:
    rows = [item_row(number, item) for number, item in enumerate(report["items"], 1)]
    git = report["git"]
    code = " ".join(filter(None, [git["branch"], (git["commit"] or "")[:8]]))
    counts = {
        "yet to run" if report["status"] == "running" else "did not run": report["total"] - len(rows),
        "made a call that was held, not performed": sum(bool(item["held"]) for item in report["items"]),
    }
    caveats = [f"{counted(count)} {what}." for what, count in counts.items() if count]
    if report["mode"] == "live-model":
        caveats.append("A live model answers anew, so an item may differ by chance.")
    return Page(
        f"Replay {report['id']}: {status_counts(report)}",
        report["status"],
        [
            ", ".join(filter(None, [report["mode"], report["dataset"] and f"dataset {report['dataset']}", code])),
            *totals(report),
        ],
        caveats=caveats,
        rows_title="Items",
        rows=rows,
        focus=first_place(row.notable for row in rows),
        sides=("Recorded", "Today"),
        sections=[Section("Uncommitted changes", git["diff"])] if git["diff"] else [],
    )


def replay_page(report: ReplayReport) -> str:
    return render(replay_summary(report))
