"""What each release stored still replays. `make_samples.py` made the samples, and their server is long gone."""

import contextlib
import fcntl
import json
import subprocess
from pathlib import Path

import pytest

from runopsy_core import disk
from tests.releases.make_samples import HOME
from tests.support.project import Project

SAMPLES = sorted(Path(__file__).parent.glob("*/replayable.tar.gz"))
STEPS = [(1, "scripted"), (2, "lookup_order"), (3, "write_note"), (4, "charge_card")]


@contextlib.contextmanager
def unpacked(samples):
    """The samples' ids. Their folder is fixed, so one test at a time has it, in whichever checkout."""
    with HOME.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        disk.remove_tree(HOME)
        HOME.mkdir()
        subprocess.run(["tar", "-xzf", samples, "-C", HOME, "--no-same-owner"], check=True)
        try:
            yield json.loads((HOME / "samples.json").read_text())
        finally:
            disk.remove_tree(HOME)


@pytest.fixture(params=SAMPLES, ids=lambda path: path.parent.name)
def made(request):
    with unpacked(request.param) as ids:
        yield ids


def test_runs_and_forks_verify_with_their_step_numbers(shop, made):
    assert shop.json("check")["ok"]
    for kind in ("command", "agent", "failed", "fork"):
        verified = shop.json("verify", made[kind])
        assert verified["status"] == "ok"
        steps = [(step.index, step.name) for step in shop.load(verified["replay"]).steps]
        assert steps[:4] == STEPS[: 3 if kind == "fork" else 4]


def test_a_fork_reuses_the_recorded_charge(shop, made):
    fork = shop.fork("--at", "2", "--result", '{"status": "lost", "late": true}', run=made["agent"])
    assert (fork.output, fork.step(4).source, fork.step(4).result) == ("lost", "reused", {"receipt": 1})


def test_a_saved_plan_applies_and_a_used_one_does_not(shop):
    assert shop.json("apply", "../plan.json", "--yes")["output"] == "delivered\n"
    assert "already applied" in shop.cli("apply", "../used.json", "--yes", code=3).stderr


def test_a_saved_experiment_runs(shop):
    report = shop.json("apply", "../experiment.json", "--yes")
    assert (report["verdict"], report["forks"]) == ("helps", 10)


def test_the_bundle_reproduces_and_the_dataset_replays(shop):
    assert shop.json("repro", "../failure.repro", "--yes", code=1)["verdict"] == "reproduced"
    assert shop.json("replay", "--dataset", "orders")["same"] == 2


def test_our_own_stages_verify(shop, made):
    for kind in ("plan", "apply", "experiment"):
        assert shop.json("verify", made[f"{kind} stages"])["status"] == "ok"


def test_a_blame_opens_whatever_search_made_it(shop, made):
    stages = shop.load(made["blame stages"])
    assert (stages.status, stages.output["kind"]) == ("ok", "blame")


def test_a_fix_verifies_and_resumes(made, world, sandboxed):
    bug = Project(HOME / "bug", world)
    assert bug.json("verify", made["fix stages"])["status"] == "ok"
    found = bug.json("fix", "the price is wrong", "--repro-cmd", "grep -q 499 price.txt", "--until", "bisect", "--yes")
    assert found["first_bad_commit"] == made["first bad commit"]
    resumed = bug.load(found["run"])
    assert (resumed.parent, {step.source for step in resumed.steps}) == (made["fix stages"], {"reused"})


@pytest.mark.parametrize(
    "samples", sorted(Path(__file__).parent.glob("*/wire.tar.gz")), ids=lambda path: path.parent.name
)
def test_wire_tools_processes_and_a_gateway_run(samples, world, sandboxed):
    with unpacked(samples) as ids:
        shop = Project(HOME / "shop", world)
        shop.env["HOME"] = str(HOME)
        for name, steps in (
            ("wire", "model tool process model tool http model"),
            ("gateway", "model tool model tool http model"),
        ):
            verified = shop.json("verify", ids[name])
            assert (verified["status"], [step.kind for step in shop.load(verified["replay"]).steps]) == (
                "ok",
                steps.split(),
            )
            (HOME / ".claude/settings.json").write_text("{}")  # The gateway run has it as it was.


@pytest.mark.parametrize(
    "samples", sorted(Path(__file__).parent.glob("*/blame.tar.gz")), ids=lambda path: path.parent.name
)
def test_each_way_of_blaming_and_a_gateway_bundle(samples, world, sandboxed):
    with unpacked(samples) as ids:
        shop = Project(HOME / "shop", world)
        for name, stages in ids.items():
            verified = shop.json("verify", stages)
            assert (verified["status"], shop.load(verified["replay"]).output["step"]) == ("ok", 2), name
        assert shop.json("repro", "../gateway.repro", "--yes", code=1)["verdict"] == "reproduced"
