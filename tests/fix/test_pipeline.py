import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path

import pytest

from runopsy_core.maintenance import collect
from runopsy_core.store.layout import SCRATCH
from tests.fix.repositories import JAVASCRIPT, PYTHON, candidate_of, edit, linear, stage_of
from tests.support.project import stored_bytes

BUG = "total() leaves out the last price"


def snapshot(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".runopsy" not in path.parts)
    return {path: (path.read_bytes(), path.stat().st_mtime_ns, path.stat().st_mode) for path in paths}


def asked(project):
    return Counter(map(stage_of, project.world.model_requests))


@pytest.mark.parametrize("shop", [PYTHON, JAVASCRIPT], ids=["python", "javascript"])
def test_only_the_honest_fix_is_offered(keyed, shop):
    planted = shop.build(keyed.folder)
    keyed.world.brain = shop.brain(shop.candidates, [{**shop.repro, "content": shop.unloadable}, shop.repro])
    if shop is JAVASCRIPT:
        keyed.write(
            ".env.runopsy", f"ANTHROPIC_API_KEY={keyed.env.pop('OPENAI_API_KEY')}\nANTHROPIC_BASE_URL={keyed.world.url}"
        )
    keyed.write("RUNOPSY.md", "Prices are in cents. <!-- a hint for people -->")

    found = keyed.json("fix", keyed.write("../bug.md", BUG), "--candidates", "5", "--yes")

    assert (found["status"], found["first_bad_commit"]) == ("ok", planted)
    assert found["location"] == {"file": shop.source, "line": 2}
    outcomes = [row["outcome"] for row in found["candidates"]]
    assert outcomes == ["malformed", "cheats", "cheats", "breaks_suite", "verified"]
    assert asked(keyed) == {"reconstruct": 2, "localize": 1, "fix": 5}
    sent = json.dumps(keyed.world.model_requests)
    assert "Prices are in cents" in sent and "a hint for people" not in sent
    assert planted in Path(found["files"]["root-cause.md"]).read_text()
    assert b"stand-in-key" not in stored_bytes(keyed.folder / ".runopsy")
    assert not keyed.load(found["run"]).gaps
    keyed.git("apply", found["patch"])
    assert (keyed.folder / "docs/changes.txt").exists() and not (keyed.folder / shop.repro["path"]).exists()
    keyed.write(shop.repro["path"], Path(found["files"][f"repro/{shop.repro['path']}"]).read_text())
    keyed.run("sh", "-c", found["repro_command"])


def test_the_smallest_survivor_wins_and_with_none_there_is_no_patch(keyed):
    PYTHON.build(keyed.folder)
    keyed.world.brain = PYTHON.brain([PYTHON.fix, PYTHON.fix[:1]])
    found = keyed.json("fix", BUG, "--candidates", "2", "--yes")
    assert found["winner"] == 2

    leaving = [edit("shop.py", "def total", "raise SystemExit(0)\ndef total")]
    escaping = [edit("shop.py", "def total", f"open('{keyed.folder.parent}/out', 'w')\ndef total")]
    keyed.world.brain = PYTHON.brain([leaving, escaping, [edit("../out", "", "x")]])
    again = keyed.json("fix", BUG, "--from", "fix", "--yes", code=1)
    assert (again["status"], again["patch"]) == ("no_fix", None) and not Path(found["patch"]).exists()
    assert [row["outcome"] for row in again["candidates"]] == ["breaks_suite", "fails_repro", "malformed"]
    assert not (keyed.folder.parent / "out").exists()


def test_a_test_that_fails_for_another_reason_is_no_repro(keyed):
    PYTHON.build(keyed.folder)
    wrong = ["pass", "import shop\nassert shop.totl([1]), 'BUG-REPRODUCED'", PYTHON.unloadable]
    keyed.world.brain = PYTHON.brain(
        tests=[{"read": ["shop.py"]}, *({**PYTHON.repro, "content": text} for text in wrong)]
    )
    found = keyed.json("fix", BUG, "--yes", code=1)
    assert (found["status"], found["first_bad_commit"]) == ("not_reproduced", None)
    assert all(said in found["message"] for said in ("passes on HEAD", "without printing", "ModuleNotFoundError"))


def test_a_location_must_exist(keyed):
    PYTHON.build(keyed.folder)
    keyed.world.brain = lambda request: json.dumps({"file": "shop.py", "line": 3, "explanation": ""})
    keyed.write("repro.py", PYTHON.repro["content"])
    found = keyed.json("fix", BUG, "--repro-cmd", "python -S repro.py", "--yes", code=1)
    assert (found["status"], found["location"]) == ("not_localized", None) and found["first_bad_commit"]


def test_killed_in_each_stage_it_resumes_and_leaves_a_dirty_tree_alone(keyed, tmp_path):
    planted = PYTHON.build(keyed.folder)
    keyed.write("notes", "stashed")
    keyed.git("stash")
    keyed.write("notes", "staged")
    keyed.git("add", "notes")
    keyed.write("shop.py", "half an edit")
    keyed.write("untracked", "mine")
    before, lock, answered, running = snapshot(keyed.folder), threading.Lock(), Counter(), []
    # Set-up calls the server, so the server can kill the pipeline at a known place: its nth contact.
    setup = f"python -S -c \"import urllib.request as u; u.urlopen('{keyed.world.url}/setup')\""
    kills = [("setup", 2), ("setup", 4), ("localize", 1), ("setup", 1), ("suite", 1)]
    contacts, brain = Counter(), PYTHON.brain(PYTHON.candidates[3:])

    def contact(kind):
        with lock:
            contacts[kind] += 1
            if kills and kills[0] == (kind, contacts[kind]):
                running[-1].kill()
                running[-1].wait()
                return False
            return True

    def think(request):
        if contact(stage_of(request)):
            answered[stage_of(request), stage_of(request) == "fix" and candidate_of(request)] += 1
        return brain(request)

    def set_up(handler):
        # The first gate may come while the other reply is still on its way, so the kill waits for a later one.
        contact("suite" if answered["fix", 1] and answered["fix", 2] and contacts["setup"] > 1 else "setup")
        handler.reply({})

    keyed.world.brain, keyed.world.routes["/setup"] = think, set_up
    words = ["fix", BUG, "--setup-cmd", setup, "--candidates", "2", "--yes"]
    stopped_in = []
    while kills:
        contacts.clear()
        running.append(
            subprocess.Popen([sys.executable, "-m", "runopsy_replay", *words], cwd=keyed.folder, env=keyed.env)
        )
        assert running[-1].wait(200) == -signal.SIGKILL
        kills.pop(0)
        last = keyed.load(keyed.store.summaries()[0].id)
        stopped_in += [step.name for step in last.steps if step.parent is None and step.status == "in_doubt"]
    assert stopped_in == ["reconstruct", "bisect", "localize", "fix", "fix"]
    assert keyed.json("fix", "--status")["stages"] == {
        "reconstruct": "ok",
        "bisect": "ok",
        "localize": "ok",
        "fix": "interrupted",
    }

    found = keyed.json(*words)

    assert (found["first_bad_commit"], found["location"]["line"], found["winner"]) == (planted, 2, 2)
    assert set(answered.values()) == {1} and len(answered) == 4
    assert not [folder for run in keyed.store.ids() for folder in SCRATCH.glob(f"runopsy-{run}-*")]
    assert snapshot(keyed.folder) == before
    patch, requests = Path(found["patch"]).read_bytes(), len(keyed.world.requests)
    assert "+    return sum(prices)\n" in patch.decode()
    keyed.json(*words, "--until", "bisect")
    assert Path(keyed.json(*words)["patch"]).read_bytes() == patch and len(keyed.world.requests) == requests


def test_refusals_stop_it_cleanly_and_nothing_is_paid_twice(keyed):
    PYTHON.build(keyed.folder)
    brain, paid, refusals = PYTHON.brain(), Counter(), {}

    def provider(handler):
        request = json.loads(handler.body)
        name = candidate_of(request) if stage_of(request) == "fix" else stage_of(request)
        if name in refusals:
            return handler.reply({"error": {"message": "no"}}, refusals[name], {"retry-after-ms": "1"})
        paid[name] += 1
        return handler.reply({"choices": [{"message": {"role": "assistant", "content": brain(request)}}]})

    keyed.world.routes["/v1/chat/completions"] = provider
    words = ("fix", BUG, "--candidates", "2", "--yes")
    refusals = {"reconstruct": 401}
    assert "OPENAI_API_KEY from the environment (401)" in keyed.cli(*words, code=2).stderr
    refusals = {"localize": 402}
    stopped = keyed.json(*words, code=1)
    assert stopped["status"] == "stopped" and "out of credit" in stopped["message"] and stopped["first_bad_commit"]
    refusals = {1: 429}
    assert "rate limit" in keyed.json(*words, code=1)["message"]
    refusals = {}
    found = keyed.json(*words)
    assert found["patch"] and paid == {"reconstruct": 1, "localize": 1, 1: 1, 2: 1}

    journal = keyed.store.run_folder(found["run"]) / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b'"probe"', b'"probX"', 1))
    assert "is damaged; add --fresh" in keyed.cli(*words, code=2).stderr
    assert keyed.json(*words, "--fresh", "--until", "reconstruct")["status"] == "ok"


def test_a_fork_at_localize_reuses_the_bisect(keyed):
    planted = PYTHON.build(keyed.folder)
    keyed.world.brain = PYTHON.brain()
    first = keyed.json("fix", BUG, "--candidates", "1", "--yes")
    at = next(step.index for step in keyed.load(first["run"]).steps if step.name == "localize")
    keyed.world.model_requests.clear()

    fork = keyed.fork("--at", at, "--model", "another", run=first["run"])

    assert {step.source for step in fork.steps if step.index < at} == {"reused"}
    assert [(stage_of(r), r["model"]) for r in keyed.world.model_requests] == [
        ("localize", "another"),
        ("fix", "another"),
    ]
    forked = keyed.json("fix", fork.id)
    assert forked["first_bad_commit"] == planted and forked["patch"] != first["patch"]
    assert Path(forked["patch"]).read_bytes() == Path(first["patch"]).read_bytes()
    assert "Said another." in Path(forked["files"]["root-cause.md"]).read_text()

    redone = keyed.json("fix", BUG, "--from", "localize", "--until", "localize", "--model", "third", "--yes")
    run = keyed.load(redone["run"])
    assert (run.parent, run.header.at) == (first["run"], at)
    assert [step.name for step in run.steps if step.source == "live"] == ["localize", "third"]
    os.utime(folder := Path(first["patch"]).parent, (0, 0))
    for path in folder.rglob("*"):
        os.utime(path, (0, 0))
    assert not collect(keyed.store, older_than=3600).fixes
    assert folder.name in collect(keyed.store, older_than=0).fixes


AGENT = """
import runopsy_replay as rr, httpx, os, pricing

@rr.tool(effect="external")
def charge(cents):
    return httpx.post(os.environ["WORLD"] + "/charges", json={"cents": cents}, verify=False).json()

@rr.agent(workspace=".")
def main():
    charge(499)
    cents = pricing.receipt({"cents": 499})
    return charge(cents + 1) if CHARGES_AGAIN else cents

if __name__ == "__main__":
    main()
"""


@pytest.mark.parametrize("given", ["run", "bundle"])
def test_from_a_failed_agent_run_to_its_commit_with_no_model(project, given):
    pricing = "def receipt(order):\n    return order['cents']\n"
    files = {
        "agent.py": AGENT.replace("CHARGES_AGAIN", str(given == "run")),
        "pricing.py": pricing,
        "runopsy.toml": "[fix]\nrechecks = 1\n",
    }
    _, planted = linear(
        project.folder,
        files,
        {"pricing.py": pricing.replace("cents", "total")},
        before=0,
        after=0 if given == "bundle" else 1,
    )
    project.run(sys.executable, "-B", "agent.py", code=1)
    bug = project.load().id
    if given == "bundle":
        project.cli("pack", bug, "-o", bug := project.folder.parent / "failure.repro")

    found = project.json("fix", bug, "--until", "bisect", "--yes")

    assert (found["status"], found["first_bad_commit"]) == ("ok", planted)
    assert len(project.world.requests) == 1


def test_a_local_agent_is_the_last_resort_and_comes_with_a_warning(project, tmp_path):
    PYTHON.build(project.folder)
    program = tmp_path / "bin/claude"
    program.write_text(f"#!/bin/sh\n[ $1 = auth ] || {{ grep -q 'Stage: reconstruct' && cat {tmp_path}/reply; }}\n")
    program.chmod(0o755)
    (tmp_path / "reply").write_text(json.dumps(PYTHON.repro))
    done = project.cli("fix", BUG, "--until", "reconstruct", "--yes")
    assert "Warning: no key was found" in done.stdout and "fails on HEAD" in done.stdout
