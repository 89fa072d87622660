import json
import signal
import subprocess
import sys
import threading

import pytest

import runopsy_replay as rr
from tests.experiments.agents import NOTE_SAYS_WAIT, SUPPORT, TOOLS, brain

SHIPPED = ("--at", 2, "--result", '{"status": "shipped"}')


@pytest.fixture
def run(here, world):
    world.brain = brain
    return here.record(SUPPORT)


def samples_in(project):
    return [summary for summary in project.store.summaries() if summary.kind == "sample"]


def test_one_approval_covers_both_arms_and_nothing_is_charged(here, world, run):
    check = f'{NOTE_SAYS_WAIT} && test -d "$RUNOPSY_STORE/runs/$RUNOPSY_RUN"'
    requests = len(world.requests)
    plan = here.plan(*SHIPPED, "--samples", 4, "--check", check)
    assert (plan["samples"], plan["ceiling"]["forks"], plan["rules"]["on_hold"]) == (4, 8, "stub")
    assert "Ceiling: 8 forks" in here.cli("apply", "../plan.json", code=3).stdout
    assert len(world.requests) == requests

    report = here.json("apply", "../plan.json", "--yes", "-j", 2, "--html", "../report.html")
    assert (report["verdict"], report["treatment"]["rate"], report["control"]["rate"]) == ("helps", 1, 0)
    assert report["difference"] == 1 and report["interval"][0] > 0 and report["p_value"] == pytest.approx(2 / 70)
    assert [sample["held"] for sample in report["samples"]] == [[], ["charge_card"]] * 4
    assert report["tokens"] == 110 * (len(world.model_requests) - 3)
    assert len(world.ledger) == 1
    assert "helps" in (here.folder.parent / "report.html").read_text()
    assert here.load().id == run.id
    assert "already applied" in here.cli("apply", "../plan.json", "--yes", code=3).stderr


def test_a_function_sees_held_attempts_and_the_workspace(run):
    def check(fork, workspace):
        assert (workspace / "note.txt").read_text() == fork.output
        return bool(fork.held)

    plan = rr.experiment(run, 2, rr.Result({"status": "shipped"}), samples=4, check=check)
    assert "4 forks with the change and 4 without" in str(plan)
    report = rr.execute(plan.approve())
    assert (report.verdict, report.treatment.passed, report.control.passed) == ("hurts", 0, 4)
    assert "0 of 4 passed" in str(report) and "charge_card x4" in str(report)


def test_the_recorded_result_is_no_change_even_if_the_world_has_moved(run, world):
    world.reads["/orders/42"] = {"status": "shipped"}
    plan = rr.experiment(run, 2, rr.Result({"status": "lost"}), samples=5, check=NOTE_SAYS_WAIT, stop_early=True)
    report = rr.execute(plan.approve(), jobs=1)
    assert (report.verdict, report.difference, report.forks) == ("inconclusive", 0, 4)


def test_with_no_check_success_decides_and_random_is_fresh(here):
    run = here.record(
        TOOLS + "@rr.agent\ndef main():\n    assert lookup_order('42')['status'] == 'lost'\n    return random.random()"
    )
    report = rr.execute(rr.experiment(run, 1, rr.Args(order_id="7"), samples=2).approve())
    assert (report.treatment.failed, report.control.passed) == (2, 2)
    assert len({run.output, *(rr.load(sample["run"]).output for sample in report.samples[1::2])}) == 3


def test_a_lost_provider_and_a_broken_check_are_counted_apart(run, world):
    def answer(handler):
        if b"shipped" in handler.body:
            return handler.reply({"error": "overloaded"}, 503)
        handler.reply({"choices": [{"message": {"content": "hello"}}]})

    world.routes["/v1/chat/completions"] = answer
    plan = rr.experiment(run, 2, rr.Result({"status": "shipped"}), samples=2, check=lambda fork, workspace: 1 / 0)
    report = rr.execute(plan.approve())
    assert (report.verdict, report.treatment.rate, report.treatment.failed) == ("inconclusive", None, 0)
    assert (report.treatment.apart, report.control.apart) == ({"provider_lost": 2}, {"check_error": 2})
    assert "ZeroDivisionError" in str(report)


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("python missing.py", "could not run"),
        ("./missing", "could not run"),
        ("false", "No fork passed"),
        ("true", "Every fork passed"),
    ],
)
def test_more_samples_are_not_advised_where_they_cannot_help(here, check, said):
    run = here.record(TOOLS + "@rr.agent\ndef main():\n    lookup_order('42')")
    report = rr.execute(rr.experiment(run, 1, rr.Result({}), samples=1, check=check).approve())
    assert said in report.reason and "more samples" not in report.reason


def test_divergence_is_counted_apart(here):
    run = here.record(TOOLS + "@rr.agent\ndef main():\n    lookup_order(os.urandom(4).hex())\n    lookup_order('42')")
    report = rr.execute(rr.experiment(run, 3, samples=1).approve())
    assert report.apart == {"diverged": 2}


def test_the_ceiling_of_tokens_holds(run, world):
    plan = rr.experiment(run, 2, rr.Result({"status": "shipped"}), samples=8, max_tokens=800)
    report = rr.execute(plan.approve(), jobs=4)
    assert 0 < report.tokens == 110 * (len(world.model_requests) - 3) <= 800
    assert "ceiling" in report.reason


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_experiment_resumes_without_paying_twice(here, world, run, interruption):
    reached, released = threading.Event(), threading.Event()

    def stall(request):
        if len(world.model_requests) == 3 + 2 * 3 + 1:
            reached.set()
            released.wait(60)
        return brain(request)

    world.brain = stall
    here.plan(*SHIPPED, "--samples", 3, "--check", NOTE_SAYS_WAIT)
    command = [sys.executable, "-m", "runopsy_replay", "apply", "../plan.json", "--yes", "-j", "1"]
    with subprocess.Popen(command, cwd=here.folder, env=here.env, stdout=subprocess.DEVNULL) as process:
        assert reached.wait(120)
        assert "in progress" in here.cli("apply", "../plan.json", "--yes", code=3).stderr
        process.send_signal(interruption)
    released.set()
    done = here.cli("apply", "../plan.json", "--yes", "--json")
    report = json.loads(done.stdout)
    assert "Resuming: 3 forks are done" in done.stderr
    assert (report["forks"], report["treatment"]["passed"], report["control"]["failed"]) == (6, 3, 3)
    assert len(world.model_requests) == 3 + 2 * 6 + 1


def test_the_stages_can_be_forked_and_run_no_sample(here, world, run):
    report = rr.execute(rr.experiment(run, 2, rr.Result({"status": "shipped"}), samples=1).approve())
    stages, requests = rr.load(report.stages_run), len(world.requests)
    assert [step.name for step in stages.steps] == ["load", "approve", "sample", "judge"]
    supposed = [{**sample, "outcome": "diverged"} for sample in report.samples]
    fork = rr.execute(rr.plan(stages, 3, rr.Result(supposed)).approve())
    assert (fork.status, fork.output["apart"]) == ("ok", {"diverged": 2})
    assert (len(world.requests), len(samples_in(here))) == (requests, 2)


def test_what_is_refused(here, run):
    assert (
        "never performs" in here.cli("plan", "last", *SHIPPED, "--samples", 4, "--allow", "charge_card", code=3).stderr
    )
    assert "--samples" in here.cli("plan", "last", *SHIPPED, "--check", "true", code=2).stderr
    for bad in ({"samples": 0}, {"samples": 10**6}, {"check": " "}, {"check": lambda: True}, {"max_tokens": -1}):
        with pytest.raises(rr.RunopsyError):
            rr.experiment(run, 2, **bad)
    plan = rr.experiment(run, 2, samples=2)
    assert {"few_samples", "no_change"} <= {caveat.code for caveat in plan.caveats}
    with pytest.raises(rr.Refused, match="edited"):
        rr.execute(plan.model_copy(update={"samples": 50}).approve())
    assert not samples_in(here)
