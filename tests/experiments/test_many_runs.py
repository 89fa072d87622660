"""One change, measured over many runs."""

import random

import pytest

import runopsy_replay as rr
from runopsy_replay.experiments.statistics import Count, p_different, p_stratified, stratified_verdict
from runopsy_replay.pages.reports import report_page

AGENT = """
@rr.tool(effect="read")
def greet():
    return "hello"

@rr.tool(effect="read")
def advice():
    return "hurry"

@rr.agent(workspace=".")
def main(kind):
    if kind == "curable":
        greet()
    assert advice() == "check first" and kind == "curable"
"""


def test_the_rows_show_which_runs_a_change_helps(here):
    kinds = ["curable", "lost", "curable"]
    runs = [here.record(AGENT, f"main({kind!r})", code=1) for kind in kinds]
    plan = rr.experiment(runs, "advice", rr.Result("check first"), samples=2)
    assert [part.at for part in plan.parts] == [2, 1, 2]
    assert all(f"Fork run {run.id[:8]}" in str(plan) for run in runs)
    report = rr.execute(plan.approve())
    rows = [(row.run, row.treatment.passed, row.control.failed) for row in report.runs]
    assert rows == [(run.id, 2 * (kind == "curable"), 2) for run, kind in zip(runs, kinds, strict=True)]
    assert (report.forks, report.p_value) == (12, pytest.approx(2 / 36))
    assert f"Run {runs[1].id}: 0 of 2 with the change; 0 of 2 without." in report_page(report, runs[0])
    assert here.json("verify", report.stages_run)["status"] == "ok"
    here.cli("dataset", "add", "orders", runs[0].id, runs[2].id)
    change = ("--at", "advice", "--result", '"check first"')
    assert "add --samples" in here.cli("plan", "--dataset", "orders", *change, code=2).stderr
    here.json("plan", "--dataset", "orders", *change, "--samples", 3, "-o", "../plan.json")
    report = here.apply()
    assert [row["treatment"]["passed"] for row in report["runs"]] == [3, 3]
    assert report["verdict"] == "helps"


def simulated(dice, gain):
    def arm(rate):
        return Count(passed := sum(dice.random() < rate for _ in range(4)), 4 - passed)

    rates = [dice.choice([0.05, 0.3, 0.5, 0.9]) for _ in range(10)]
    return stratified_verdict([(arm(max(rate, gain * (number < 6))), arm(rate)) for number, rate in enumerate(rates)])


def test_a_change_that_does_nothing_seldom_gets_a_verdict():
    dice = random.Random(1)
    assert sum(simulated(dice, 0) != "inconclusive" for _ in range(2000)) <= 100
    assert sum(simulated(dice, 1) == "helps" for _ in range(200)) > 160


def test_a_run_that_never_varies_adds_nothing_to_the_test():
    one, still = (Count(7, 1), Count(2, 6)), (Count(8, 0), Count(8, 0))
    assert p_stratified([one, still]) == pytest.approx(p_different(*one))
