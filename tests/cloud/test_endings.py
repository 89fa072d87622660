"""However a request ends: a clear message, no second run, and no stray branch."""

import signal
import subprocess
import sys
import time

import pytest

from runopsy_replay.cloud import following
from runopsy_replay.cloud import github as api

SERVER_ERROR = (500, {"message": "oops"}, {})


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(following, "APPEARS_WITHIN", 0.3)
    monkeypatch.setattr(following, "APPEARS_WITHIN_IF_UNANSWERED", 0.3)
    monkeypatch.setattr(api, "ATTEMPTS", 2)


def test_each_failure(github, cli):
    used_up = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": int(time.time()) + 3000}
    for mode, faults, code, words, runs in [
        ("queue", [("/dispatches", False, SERVER_ERROR)], 1, "did not answer the dispatch", 0),
        ("queue", [("/dispatches", False, (403, {}, used_up))], 2, "rate limit is used up", 0),
        ("queue", [("/dispatches", False, (403, {"message": "Not accessible"}, {}))], 2, "write access", 0),
        ("queue", [("yml/runs", False, (404, {}, {}))], 2, "default branch", 0),
        ("queue", [("/actions/runs/", False, SERVER_ERROR)] * 2, 2, "cloud watch", 1),
        ("cancel", [("/dispatches", True, SERVER_ERROR)], 1, "was cancelled", 1),
        ("drop", [], 1, "Likely causes", 0),
    ]:
        github.mode, github.faults, before = mode, faults, len(github.runs)
        github.calls.clear()
        assert words in cli("replay", "--cloud", code=code)
        assert (len(github.runs) - before, github.branches) == (runs, ["main"])
        assert sum(path.endswith("/dispatches") for _, path in github.calls) <= 1


def test_ctrl_c_cancels_the_run(github, here):
    github.mode = "queue"
    command = [sys.executable, "-m", "runopsy_replay", "replay", "--cloud"]
    with subprocess.Popen(command, env=here.env, stderr=subprocess.PIPE, text=True) as process:
        assert "queued" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert "The run was cancelled" in process.stderr.read()
    assert process.returncode == 130
    assert ([run["conclusion"] for run in github.runs], github.branches) == (["cancelled"], ["main"])


def test_a_request_id_attaches_on_a_server_that_does_not_name_the_run(github, cli, tmp_path):
    github.mode, github.names_the_run = "queue", False
    words = ("replay", "--cloud", "--detach", "--request-id", "nightly.1", "--timeout", "90s")
    assert cli(*words, "--json") == cli(*words, "--json") == cli("cloud", "status", "nightly.1", "--json")
    assert "other options" in cli(*words, "--limit", 1, code=2)
    cli("dataset", "add", "smoke", "last")
    assert "has a run already" in cli(*words, "--dataset", "smoke", "--store", tmp_path / "other", code=3)
    assert [run["inputs"]["minutes"] for run in github.runs] == ["2"]
    assert github.branches == ["main", "runopsy-replay/nightly.1"]
    assert cli("cloud", "cancel", "--json")["state"] == "cancelled"
    assert github.branches == ["main"]


def test_cleanup_removes_only_our_finished_branches(github, cli):
    github.mode = "queue"
    github.git("branch", "runopsy-replay/theirs", "main")
    assert "git push" in cli("replay", "--cloud", "--request-id", "theirs", code=2)
    for name in ("done", "moved", "running"):
        cli("replay", "--cloud", "--detach", "--request-id", name)
    for run in github.runs[:2]:
        run.update(status="completed", conclusion="success")
    github.git("branch", "--force", "runopsy-replay/moved", "main")
    assert cli("cloud", "cleanup", "--json")["removed"] == ["runopsy-replay/done"]
    assert github.branches == ["main", *(f"runopsy-replay/{name}" for name in ("moved", "running", "theirs"))]
