import contextlib
import random
import subprocess
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runopsy_replay as rr
from runopsy_core.maintenance import find_damage, size_of
from runopsy_core.store.runs import Store
from tests.support.project import SHOP


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    look = rr.tool(effect="read", name="look")(lambda n: "text " * 20 * n)
    rr.agent(store=store.path)(lambda: [look(n) for n in range(5)])()
    run = store.load("last")
    journal = store.run_folder(run.id) / "journal.jsonl"
    return store, run, journal, journal.read_bytes()


@given(share=st.floats(0, 1))
def test_any_prefix_of_a_journal_loads(recorded, share):
    store, whole, journal, data = recorded
    journal.write_bytes(kept := data[: int(share * len(data))])
    run = store.load(whole.id)
    finished = [step.result for step in run.steps if step.status == "ok"]
    assert finished == [step.result for step in whole.steps][: kept[: kept.rfind(b"\n") + 1].count(b'"t":"done"')]
    assert (run.gaps, run.status) == ([], "ok" if kept == data else "interrupted")


def test_check_finds_any_altered_byte(project):
    project.record(SHOP)
    project.fork("--at", "1", "--result", '{"status": "found"}')
    assert project.json("check")["ok"]
    rng = random.Random(1)
    files = [path for path in project.store.path.rglob("*") if path.is_file() and "workspaces" not in path.parts]
    for path in files:
        data = path.read_bytes()
        for place in {0, 4, 8, len(data) - 1, *(rng.randrange(len(data) or 1) for _ in range(25))} & {
            *range(len(data))
        }:
            path.write_bytes(data[:place] + bytes([data[place] ^ rng.choice([1, 2, 32, 128])]) + data[place + 1 :])
            assert list(find_damage(project.store)), (path, place)
        path.write_bytes(data)
    journal = next(project.store.path.glob("runs/*/journal.jsonl"))
    journal.write_bytes(journal.read_bytes().replace(b'"call"', b'"cell"', 1))
    assert "is damaged" in project.cli("check", code=1).stdout


def test_a_run_cut_between_two_attempts_can_be_forked(project):
    run = project.record("""
        @rr.tool(effect="read")
        def first(): return 1

        @rr.tool(effect="read")
        def flaky(attempt): return 1 / attempt

        @rr.agent(workspace=".")
        def main():
            for attempt in range(first() - 1, 9):
                try:
                    return flaky(attempt)
                except ZeroDivisionError:
                    pass
    """)
    journal = project.store.run_folder(run.id) / "journal.jsonl"
    data = journal.read_bytes()
    journal.write_bytes(data[: data.index(b'"i":3') + 9])
    assert (project.load().status, [step.status for step in project.load().steps]) == ("interrupted", ["ok", "error"])
    assert project.fork("--at", "1", "--result", "3").output == 0.5


BUSY = """
@rr.tool(effect="write")
def save(n):
    Path(f"{os.getpid()}.txt").write_text(str(n))
    return "text " * n

@rr.agent(workspace=".")
def main():
    for n in range(60):
        save(n)
    while os.path.exists("../wait"):
        time.sleep(0.01)
"""


def test_eight_processes_and_a_collector_lose_nothing(project):
    project.agent(BUSY)
    (wait := project.folder.parent / "wait").touch()
    with contextlib.ExitStack() as stack:
        start = {"args": [sys.executable, "agent.py"], "cwd": project.folder, "env": project.env}
        for _ in range(8):
            stack.enter_context(subprocess.Popen(**start))
        stack.callback(wait.unlink)
        deadline = time.monotonic() + 100
        while len(project.store.summaries()) < 8 and time.monotonic() < deadline:
            assert project.json("gc", "--max-size", "0")["runs"] == []
        assert "still being recorded" in project.cli("rm", "last", code=2).stderr
    runs = [project.load(summary.id) for summary in project.store.summaries()]
    assert [[step.result for step in run.steps] for run in runs] == [["text " * n for n in range(60)]] * 8
    assert project.json("check")["ok"]


def test_gc_and_rm_never_break_a_run_that_stays(project):
    project.write("big", random.Random(1).randbytes(200_000).hex())
    old = project.record(SHOP)
    (project.folder / "big").unlink()
    parent = project.record(SHOP)
    fork = project.fork("--at", "1")
    assert "--with-forks" in project.cli("rm", parent.id, code=2).stderr
    before = size_of(project.store.path)
    assert project.json("gc", "--max-size", "100kB", "--dry-run")["runs"] == [old.id]
    assert project.json("gc", "--older-than", "1d")["runs"] == []
    assert size_of(project.store.path) == before
    project.cli("gc", "--max-size", "100kB")
    assert size_of(project.store.path) < 100_000
    assert project.json("check")["ok"]
    assert project.fork("--at", "2", run=fork.id).status == "ok"
    project.cli("rm", parent.id, "--with-forks")
    assert project.json("runs") == []
    assert project.json("doctor")["store"]["damage"] == []
