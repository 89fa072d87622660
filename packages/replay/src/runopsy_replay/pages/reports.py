"""The pages of a blame, an experiment and a replay. Each is drawn from the command's JSON document."""

from runopsy_core.store import Run
from runopsy_replay.experiments.findings import ArmResult, BlameReport, Contrast, ExperimentReport, Report
from runopsy_replay.pages.page import Page, Row, Section, render
from runopsy_replay.pages.plot import Estimate, Plot
from runopsy_replay.pages.texts import as_text, side_by_side
from runopsy_replay.pages.timelines import family, first_place, timeline
from runopsy_replay.suites.records import ItemResult, ReplayReport
from runopsy_replay.suites.render import counted, headline

_UNDONE = {"live": "Run again from here", "borrowed": "Borrowed here"}


def _rate(arm: ArmResult) -> str:
    low, high = arm.interval
    apart = "".join(f"; {count} counted apart ({why})" for why, count in arm.apart.items() if count)
    return f"{arm.passed} of {arm.samples} passed ({low:.0%} to {high:.0%}){apart}"


def _difference(value: float | None, measured: Contrast) -> str:
    if value is None:
        return "not measured"
    low, high = measured.interval
    return f"{value:+.0%} ({low:+.0%} to {high:+.0%}), p = {measured.p_value:.2g}"


def _arms(measured: Contrast, value: float | None, treated: str, untreated: str) -> str:
    return (
        f"{treated}: {_rate(measured.treatment)}\n{untreated}: {_rate(measured.control)}\n"
        f"Difference: {_difference(value, measured)}"
    )


def _report_page(title: str, report: Report, run: Run) -> Page:
    check = report.check or "the agent's own success"
    return Page(
        title,
        report.verdict,
        [report.reason, f"Check: {check}. {report.forks:,} forks, {report.tokens:,} tokens."],
        [*(caveat["message"] for caveat in report.caveats), *report.notes],
        family(run),
        [run.id],
    )


def blame_page(report: BlameReport, run: Run) -> str:
    found = report.step
    said = f"step {found} ({report.name}) decided it" if found else "no step found"
    page = _report_page(f"Blame of run {run.id[:8]}: {said}", report, run)
    effects = [effect for effect in report.effects if effect.effect is not None]
    evidence: dict[int, list[Section]] = {}
    estimates = []
    for effect in effects:
        step, how = effect.step, _UNDONE[effect.how]
        text = _arms(effect, effect.effect, how, "Kept as recorded")
        evidence.setdefault(step, []).append(Section("Evidence from the search", text))
        low, high = effect.interval
        estimates.append(
            Estimate(
                step,
                str(step),
                effect.effect or 0,
                low,
                high,
                f"Step {step}, {how.lower()}: {_difference(effect.effect, effect)}",
                step,
                chosen=(step, effect.how) == (found, report.how),
                hollow=effect.how == "borrowed",
            )
        )
    if confirmed := report.confirmation:
        section = Section(
            "Confirmation on fresh samples",
            _arms(confirmed, confirmed.difference, _UNDONE[report.how or "live"], "Kept as recorded"),
        )
        (evidence.setdefault(found, []) if found else page.sections).insert(0, section)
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
    hollow = " A hollow point has the good run's result instead." if any(it.hollow for it in estimates) else ""
    page.plot = Plot(
        "Effect by step",
        "How much more often the check passes when the run is done again from this step than when the step "
        f"is kept, with its interval.{hollow}",
        estimates,
    )
    return render(page)


def experiment_page(report: ExperimentReport, run: Run) -> str:
    page = _report_page(f"Experiment on run {run.id[:8]} at step {report.at} ({report.target})", report, run)
    arms = {"With the change": report.treatment, "Without it": report.control}
    page.lines = [
        *(f"Change: {change}" for change in report.change),
        *page.lines,
        *_arms(report, report.difference, *arms).split("\n"),
    ]
    page.plot = Plot(
        "Pass rate",
        "The share of samples that passed the check, with its interval.",
        [
            Estimate(place, name, arm.rate, arm.interval[0], arm.interval[1], _rate(arm), chosen=place == 0)
            for place, (name, arm) in enumerate(arms.items())
            if arm.rate is not None
        ],
    )
    page.rows_title = "Samples"
    page.rows = [
        Row(
            number,
            str(sample["arm"]),
            sample["outcome"],
            sample["detail"] or "",
            f"run {sample['run']}",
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


def _item_row(number: int, item: ItemResult) -> Row:
    old, new = (None if output is None else as_text(output) for output in (item["old_output"], item["new_output"]))
    held = "\n".join(f"{hold['name']}: {hold['reason']}" for hold in item["held"])
    sections = [
        Section("Error", item["error"] or ""),
        Section("First difference", as_text(item["first_difference"]) if item["first_difference"] else ""),
        Section("Held, not performed", held),
        Section("Output", side_by_side(old, new)),
        Section(
            "Step by step", f"runopsy diff {item['replay']}" if item["replay"] and item["status"] != "same" else ""
        ),
    ]
    shown = [section for section in sections if section.content]
    return Row(
        number,
        item["name"],
        item["status"],
        headline(item),
        item["title"] or "",
        shown,
        notable=item["status"] != "same",
    )


def replay_page(report: ReplayReport) -> str:
    rows = [_item_row(number, item) for number, item in enumerate(report["items"], 1)]
    git = report["git"]
    code = " ".join(filter(None, [git["branch"], (git["commit"] or "")[:8]]))
    counts = {
        "did not run": report["total"] - len(rows),
        "made a call that was held, not performed": sum(bool(item["held"]) for item in report["items"]),
    }
    caveats = [f"{counted(count)} {what}." for what, count in counts.items() if count]
    caveats += ["A live model answers anew, so an item may differ by chance."] * (report["mode"] == "live-model")
    return render(
        Page(
            f"Replay {report['id']}: {report['same']:,} same, {report['changed']:,} changed, "
            f"{report['errored']:,} errored",
            report["status"],
            [", ".join(filter(None, [report["mode"], report["dataset"] and f"dataset {report['dataset']}", code]))],
            caveats,
            rows_title="Items",
            rows=rows,
            focus=first_place(row.notable for row in rows),
            sides=("Recorded", "Today"),
            sections=[Section("Uncommitted changes", git["diff"])] if git["diff"] else [],
        )
    )
