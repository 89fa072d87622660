"""A wrong answer with the status `ok` is a failure, once a check or a judge says so."""

import shutil
import sys

import pytest

from runopsy_replay.bundles.checking import Checker
from runopsy_replay.bundles.openings import open_bundle
from tests.support.project import REPOSITORY

AGENT = """
@rr.tool(effect="read")
def lookup_order(order_id):
    return {"cents": 499}

@rr.agent(workspace=".")
def main():
    return f"You get {lookup_order('42')['cents'] / 10} dollars."
"""
CHECK = """
import os, runopsy_replay as rr
assert "4.99" in rr.load(os.environ["RUNOPSY_RUN"]).output, "wrong amount"
"""


@pytest.fixture
def wrong(project):
    project.record(AGENT)
    project.write("check.py", CHECK)
    return project


def test_a_wrong_answer_is_red_and_then_green(wrong):
    assert wrong.json("pack", "last", "--check", "python check.py", "-o", "a.repro")["verdict"] == "reproduced"
    assert "wrong amount" in wrong.json("repro", "a.repro", "--yes", "--emit-test", code=1)["reason"]
    wrong.edit("agent.py", "/ 10", "/ 0")
    assert wrong.json("repro", "a.repro", "--yes", code=2)["verdict"] == "different"
    wrong.edit("agent.py", "/ 0", "/ 100")
    wrong.run(sys.executable, "-m", "pytest", "-q", "tests")


def test_no_test_is_written_that_cannot_fail(wrong):
    wrong.cli("pack", "last", "--no-self-check", "-o", "a.repro")
    for check in ([], ["--check", "true"], ["--check", "python gone.py"]):
        wrong.cli("repro", "a.repro", "--yes", "--emit-test", *check, code=2)
        assert not (wrong.folder / "tests").exists()


def test_a_strangers_check_stays_in_the_sandbox(wrong, sandboxed, tmp_path):
    mark = wrong.folder / "mark"
    wrong.cli("pack", "last", "--no-self-check", "--check", f"touch {mark}; python check.py", "-o", "a.repro")
    mark.unlink()
    found = wrong.json("repro", "a.repro", "--yes", "--store", tmp_path / "theirs", code=1)
    assert "wrong amount" in found["reason"] and not mark.exists()


def test_a_judge_is_asked_once_and_is_called_an_opinion(wrong):
    wrong.world.brain = lambda request: "YES" if "4.99" in request["messages"][-1]["content"] else "**No.** Too much."
    question = ["--judge", "Is the amount right? $(touch mark)", "--judge-model", "referee"]
    packed = wrong.json("pack", "last", *question, "-o", "a.repro")
    assert packed["verdict"] == "reproduced" and "a model's opinion (referee). Too much" in packed["reason"]
    assert [request["model"] for request in wrong.world.model_requests] == ["referee"]
    wrong.edit("agent.py", "/ 10", "/ 100")
    assert "opinion" in wrong.json("repro", "a.repro", "--yes")["reason"]
    wrong.world.brain = lambda request: "Nobody knows."
    assert "neither yes nor no" in wrong.cli("judge", "Is it kind?", code=2).stderr
    assert not (wrong.folder / "mark").exists()


def test_fix_bisects_a_wrong_answer(project):
    project.git("init")
    project.agent(AGENT.replace("/ 10", "/ 100"))
    project.git("add", "agent.py")
    project.git("commit", "-m", "good")
    project.record(AGENT)
    project.git("commit", "-am", "bad")
    project.write("check.py", CHECK)
    found = project.json("fix", "last", "--check", "python check.py", "--until", "bisect", "--yes")
    assert found["first_bad_commit"] == project.git("rev-parse", "HEAD")


def test_a_stored_check_and_stored_tags_still_open(project):
    samples = REPOSITORY / "tests/releases/conversations"
    shutil.copytree(samples / "tagged-store", project.store.path)
    assert [row["tags"] for row in project.json("runs", "--tag", "text=Hi")] == [{"user": "u7", "thread": "t1"}]
    bundle = open_bundle(samples / "checked.bundle", project.store, "repro")
    assert bundle.run.notes["check"] == {"command": "false", "fails": True}
    assert Checker(project.store, project.folder).is_trusted(bundle)


def test_the_same_check_serves_an_experiment_and_a_bundle(wrong):
    words = ("--at", "1", "--result", '{"cents": 49.9}', "--samples", "2")
    assert "check_not_recorded" in wrong.caveats(*words, "--check", "python chekc.py")
    recording = wrong.load().id
    assert "check_not_recorded" not in wrong.caveats(*words, "--check", "python check.py")
    report = wrong.apply(code=None)
    assert (report["treatment"]["passed"], report["control"]["passed"]) == (2, 0)
    assert wrong.json("pack", recording, "--check", "python check.py")["verdict"] == "reproduced"


def test_a_script_that_the_agent_wrote_is_judged_as_each_fork_left_it(project):
    project.record("""
@rr.tool(effect="read")
def exit_code():
    return 1

@rr.agent(workspace=".")
def main():
    Path("solution.py").write_text(f"raise SystemExit({exit_code()})")
""")
    project.plan("--at", "1", "--result", "0", "--samples", "2", "--check", "python solution.py")
    report = project.apply(code=None)
    assert (report["treatment"]["passed"], report["control"]["passed"]) == (2, 0)
