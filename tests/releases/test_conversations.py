"""What `make_conversation_samples.py` stored still opens and replays. Its model and its Redis are long gone."""

from pathlib import Path

import pytest

from runopsy_replay.experiments import shelf
from runopsy_replay.experiments.plans import ExperimentPlan
from runopsy_replay.operations import approvals
from runopsy_replay.planning.documents import read_document
from runopsy_replay.planning.plan import Plan
from runopsy_replay.views.fork_changes import changes_made
from tests.releases.make_conversation_samples import QUESTION
from tests.releases.make_samples import HOME
from tests.releases.test_replaying import unpacked
from tests.support.project import Project

SAMPLES = sorted(Path(__file__).parent.glob("*/conversation.tar.gz"))


@pytest.fixture(params=SAMPLES, ids=lambda path: path.parent.name)
def made(request):
    with unpacked(request.param) as ids:
        yield ids


def test_a_thread_and_its_forks_verify(shop, made):
    assert shop.json("check")["ok"]
    assert len(shop.json("show", made["turn"], "--thread")["turns"]) == 2
    for name, steps in (("turn", 4), ("edited fork", 4), ("followed fork", 8), ("held fork", 3)):
        verified = shop.json("verify", made[name])
        assert (verified["status"], len(shop.load(verified["replay"]).steps)) == ("ok", steps), name


def test_forks_say_what_they_changed_and_why_they_stopped(shop, made):
    assert sorted(changes_made(shop.load(made["edited fork"]))) == [
        'message  "Where is 42?" -> "Is 42 lost?"',
        'system prompt  "brief" -> "full"',
        'system prompt  + "Be kind."',
    ]
    held = shop.json("show", made["held fork"])
    assert (held["stop"]["cause"], held["stop"]["name"]) == ("effect", "refund")
    assert f"--result-from {made['turn']}:3" in held["continue"]["stub"]


def test_saved_plans_are_still_admitted(shop):
    plan, _ = approvals.admit(read_document(HOME / "plan.json"), shop.store, Plan)
    assert {change["kind"] for change in plan.changes} == {"message", "system_append", "system_replace"}
    assert (len(plan.entry["turns"]), plan.for_real) == (1, [3])
    models, _ = approvals.admit(read_document(HOME / "models.json"), shop.store, ExperimentPlan)
    assert models.rules.prices.keys() == {"gpt-4o", "gpt-4o-mini", "gpt-4.1"}
    assert QUESTION in str(models)


def test_a_kept_plan_and_its_report_open(shop, made):
    plan = shelf.read_plan(shop.store, made["turn"], made["kept plan"])
    ((_, report, _),) = shelf.begun_on(shop.store, made["turn"])
    assert (plan.samples, report.id, report.treatment.passed) == (1, plan.id, 1)


def test_a_kept_replay_opens_and_its_dataset_replays(shop, made):
    (item,) = shop.json("replay", "--show", made["replay"])["items"]
    assert (item["status"], item["check"]) == ("same", "passed")
    assert shop.json("replay", "--dataset", "turns")["same"] == 1


def test_a_cached_opinion_needs_no_model(shop, made):
    del shop.env["OPENAI_API_KEY"]  # The sample's key file names the model that was asked.
    opinion = shop.json("judge", QUESTION, "--run", made["turn"])
    assert (opinion["passed"], opinion["cached"]) == (True, True)


def test_an_agents_scenario_results_open(shop):
    table = shop.json("scenario", "list", "--results")["table"]
    assert {(row["scenario"], row["failed"]) for row in table} == {("sales-report", 1)}


def test_redis_sql_an_objects_state_and_the_home_folder(made, world, sandboxed):
    cart = Project(HOME / "cart", world)
    cart.env["HOME"] = str(HOME)
    replay = cart.load(cart.json("verify", made["cart"])["replay"])
    assert ([step.kind for step in replay.steps], replay.output) == (["redis", "sql", "tool"], "1 998 x\n")
