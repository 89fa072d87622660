import pytest

import runopsy_replay as rr
from runopsy_replay.operations.approvals import seal
from tests.experiments.agents import NOTE_SAYS_WAIT, SUPPORT, TOOLS, brain


@pytest.fixture(autouse=True)
def scripted(world):
    world.brain = brain


def blame(run, check=None, **options):
    return rr.execute(rr.blame(run, check, **options).approve(), jobs=2)


def test_a_stale_read_in_a_recorded_command(here, world):
    here.agent(SUPPORT)
    here.cli("record", "--", "python", "agent.py")
    world.reads["/orders/42"] = {"status": "shipped"}
    requests = len(world.requests)
    assert "Ceiling: 200 forks" in here.cli("blame", "last", "--check", NOTE_SAYS_WAIT, code=3).stdout
    assert len(world.requests) == requests

    report = here.json("blame", "last", "--check", NOTE_SAYS_WAIT, "--yes", "-j", 2, "--html", "../blame.html")
    assert (report["verdict"], report["step"], report["candidates"][0]["step"]) == ("found", 2, 2)
    assert report["confirmation"]["interval"][0] > 0
    assert [row["step"] for row in report["effects"] if row["effect"]] == [2]
    assert "lookup_order" in (here.folder.parent / "blame.html").read_text()
    assert len(world.ledger) == 1


def test_a_model_decision_whose_failure_is_trying_to_charge(here, world):
    world.reads["/orders/42"] = {"status": "shipped"}
    world.brain = lambda request: "replace"
    run = here.record(SUPPORT)
    world.brain = brain
    report = blame(run, lambda fork, workspace: all(step.name != "charge_card" for step in fork.steps))
    assert (report.step, report.how) == (4, "live")
    assert any(sample["held"] for sample in report.samples) and len(world.ledger) == 1
    assert "found step 4" in str(report)

    stages = rr.load(report.stages_run)
    assert rr.verify(stages).status == "ok"
    fork = rr.execute(rr.plan(stages, 3, rr.Result("passed")).approve())
    assert fork.output["verdict"] == "inconclusive"


def test_a_result_that_is_still_bad_is_borrowed_from_a_good_run(here, world):
    world.reads["/orders/42"] = {"status": "shipped"}
    good = here.record(SUPPORT)
    world.reads["/orders/42"] = {"status": "lost"}
    report = blame(here.record(SUPPORT), NOTE_SAYS_WAIT, good=good.id)
    assert (report.step, report.how) == (2, "borrowed")
    assert blame(good, NOTE_SAYS_WAIT).forks == 0


def test_the_last_step_inside_a_sub_agent(here, world):
    source = """
@rr.tool(effect="read")
def research():
    return [ask("greet"), ask("shipped")]

@rr.agent
def main():
    assert research()[1] == "wait"
"""
    world.brain = lambda request: "hello"
    run = here.record(TOOLS + source, code=1)
    world.brain = brain
    assert blame(run).step == 3


@pytest.mark.parametrize(("decisive", "step"), [("draw", None), ("reply", 2)])
def test_a_draw_is_told_from_the_step_after_it(here, world, decisive, step):
    source = """
@rr.agent
def main():
    ask("greet")
    return {"draw": random.random(), "reply": ask("greet")}
"""
    world.brain = lambda request: f"reply {len(world.model_requests)}"
    run = here.record(TOOLS + source)
    report = blame(run, lambda fork, workspace: fork.output[decisive] != run.output[decisive])
    assert report.step == step
    assert ("random draw" in report.reason) == (step is None)


def test_the_ceiling_of_forks_holds_and_a_check_that_cannot_pass_is_quoted(here):
    run = here.record(SUPPORT)
    report = blame(run, "sh ./missing.sh", max_forks=3)
    assert "check_not_recorded" in [caveat["code"] for caveat in report.caveats]
    assert (report.verdict, report.forks) == ("inconclusive", 3)
    assert sum(summary.kind == "sample" for summary in here.store.summaries()) == 3
    assert "missing.sh" in str(report) and "ceiling" in report.reason
    with pytest.raises(rr.RunopsyError, match="no program 'pyhton'"):
        blame(run, "pyhton check.py")
    assert sum(summary.kind == "sample" for summary in here.store.summaries()) == 3


def test_runs_that_cannot_be_searched(here):
    run = here.record(SUPPORT.replace('workspace="."', 'payloads="hashes"'))
    with pytest.raises(rr.Refused, match="hashes only"):
        blame(run)
    with pytest.raises(rr.RunopsyError, match="no other results"):
        blame(run, good=run)
    with pytest.raises(rr.RunopsyError, match="ended as `failed`"):
        blame(run, good=here.record("@rr.agent\ndef main(): 1 / 0", code=1))
    with pytest.raises(rr.RunopsyError, match="no finished step"):
        blame(here.record("@rr.agent\ndef main(): pass"))


def test_an_interrupted_search_goes_on_with_no_fork_made_twice(here, world):
    run, checked = here.record(SUPPORT), []
    world.reads["/orders/42"] = {"status": "shipped"}

    def check(fork, workspace):
        checked.append(fork.id)
        if len(checked) == 5:
            raise KeyboardInterrupt
        return (workspace / "note.txt").read_text() == "wait"

    plan = rr.blame(run, check)
    with pytest.raises(KeyboardInterrupt):
        rr.execute(plan.approve(), jobs=1)
    report = rr.execute(plan.approve(), jobs=3)
    assert report.step == 2
    assert report.forks == sum(summary.kind == "sample" for summary in here.store.summaries())


@pytest.mark.parametrize(("reply", "guessed"), [("Of 5 steps, step 2.", 2), ("4", 4), ("I cannot tell.", None)])
def test_a_guess_is_asked_for_after_approval_and_is_still_tested(here, world, monkeypatch, reply, guessed):
    run = here.record(SUPPORT)
    world.reads["/orders/42"] = {"status": "shipped"}
    world.brain = lambda request: reply if request["model"] == "reader" else brain(request)
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "AI_GATEWAY_API_KEY", "VERCEL_OIDC_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(rr.RunopsyError, match="No model is set up"):
        rr.blame(run, guess="reader")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{world.url}/v1")
    with pytest.raises(rr.RunopsyError, match="not both"):
        rr.blame(run, guess="reader", deterministic=True)

    world.model_requests.clear()
    plan = rr.blame(run, NOTE_SAYS_WAIT, guess="reader")
    assert "model_guess" in [caveat.code for caveat in plan.caveats] and not world.model_requests
    report = rr.execute(plan.approve(), jobs=2)
    assert (report.step, report.guess["step"], report.confirmation.p_value < 0.05) == (2, guessed, True)
    assert "reader" in str(report)
    assert rr.verify(report.stages_run).status == "ok"
    (asked,) = [request for request in world.model_requests if request["model"] == "reader"]
    assert "Step 2: lookup_order" in asked["messages"][-1]["content"]


def test_a_fork_sends_the_recorded_request_byte_for_byte(here, world):
    """So that a provider's prompt cache knows it."""
    bodies = []
    world.on_request = lambda handler: bodies.append(handler.body) if "completions" in handler.path else None
    run = here.record(SUPPORT)
    recorded = set(bodies)
    bodies.clear()
    blame(run, NOTE_SAYS_WAIT, max_forks=8)
    assert bodies and set(bodies) <= recorded


def test_a_plan_that_was_made_for_another_search_is_stale(here):
    plan = rr.blame(here.record(SUPPORT), NOTE_SAYS_WAIT)
    with pytest.raises(rr.Refused, match="stale"):
        rr.execute(seal(plan.model_copy(update={"search": 1}), here.store).approve())


def test_a_replays_judge_is_asked_only_within_the_ceiling(here, world):
    run = here.record(SUPPORT)
    world.model_requests.clear()
    (item,) = rr.replay(run, live_model=True, max_tokens=5, judge="Is it kind?", judge_model="m", yes=True).items
    assert (item["check"], "no room" in item["error"], world.model_requests) == ("check_error", True, [])
