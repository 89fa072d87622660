"""A warm fork must be what a cold one is, only sooner."""

import json
import os
import sys

import pytest

from runopsy_replay.forks.owner.fork import RunOptions, run_fork
from runopsy_replay.forks.warm import parents
from runopsy_replay.operations.verifying import verify_spec
from runopsy_replay.workers import open_workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks start cold elsewhere")
AROUND = RunOptions(kind="verify")


@pytest.fixture
def cold_starts(monkeypatch):
    starts, start = [], parents.start_cold
    monkeypatch.setattr(parents, "start_cold", lambda *args: starts.append(1) or start(*args))
    return starts


def warm_forks(run, isolation, count=3):
    with open_workers(1) as workers:
        return [workers.run_fork(run, verify_spec(run, isolation), AROUND) for _ in range(count)]


DESCRIBING = """
LOADED = "httpx" in sys.modules
import httpx, random, signal, tempfile
from runopsy_adapter import calls
log = open("log.txt", "a")

def main():
    log.write("never closed")
    with calls.unrecorded():
        powers = [line for line in open("/proc/self/status") if line.startswith(("CapEff", "CapPrm", "NoNewPrivs", "Uid"))]
        alike = [sys.argv, __name__, sorted(os.environ), os.path.basename(sys.path[0]), powers, [name for name in os.listdir(tempfile.gettempdir()) if name.startswith("tmp")]]
        alike += [len(os.listdir("/proc/self/fd")) < 12, str(signal.getsignal(signal.SIGCHLD)), os.access("/proc/self/exe", os.W_OK)]
        alike += [[os.readlink(f"/proc/self/ns/{name}") == own for name, own in json.loads(sys.argv[1]).items()]]
        tempfile.mkstemp()
        print(json.dumps({"alike": alike, "draw": random.random(), "loaded": LOADED}))
    sys.exit(4)
"""


def test_a_warm_command_sees_what_a_cold_one_does(here, isolation, cold_starts):
    here.agent(DESCRIBING)
    ours = {name: os.readlink(f"/proc/self/ns/{name}") for name in ("net", "mnt", "pid", "ipc", "user", "uts")}
    here.cli("record", "--", sys.executable, "agent.py", json.dumps(ours), code=4)
    run = here.load()
    forks = warm_forks(run, isolation)
    cold, *seen = (json.loads(fork.output) for fork in (run_fork(run, verify_spec(run, isolation), AROUND), *forks))
    assert cold_starts == []
    assert [pair for one in seen for pair in zip(one["alike"], cold["alike"], strict=True) if pair[0] != pair[1]] == []
    assert [one["loaded"] for one in seen] == [False, True, True]
    assert len({one["draw"] for one in seen}) == 3
    assert [fork.ending["exit_code"] for fork in forks] == [4] * 3
    assert [(fork.workspace / "log.txt").read_text() for fork in forks] == ["never closed"] * 3


def test_a_warm_fork_reaches_neither_the_ledger_nor_the_users_files(here, sandboxed, cold_starts, tmp_path):
    run = here.record('@rr.agent(workspace=".")\ndef main():\n    return "MARK"')
    past_the_gate = f"""
    from runopsy_adapter import calls
    failed = []
    with calls.unrecorded():
        for attempt in (lambda: post("/charges"), lambda: Path({str(tmp_path / "outside")!r}).touch()):
            try: attempt()
            except Exception: failed.append(True)
    Path("mine.txt").touch()
    return failed"""
    here.edit("agent.py", '\n    return "MARK"', past_the_gate)
    assert [fork.output for fork in warm_forks(run, "sandbox", 2)] == [[True, True]] * 2
    assert (cold_starts, here.world.ledger) == ([], [])
    assert not (tmp_path / "outside").exists() and not (here.folder / "mine.txt").exists()


def test_the_users_module_is_imported_anew_behind_each_gate(here, isolation, cold_starts):
    here.write("helper.py", "calls = []\n")
    run = here.record("import helper\n@rr.agent\ndef main():\n    helper.calls.append(1)\n    return helper.calls")
    assert [fork.output for fork in warm_forks(run, isolation)] == [[1]] * 3
    here.write("helper.py", "import httpx, os\nhttpx.post(os.environ['WORLD'] + '/charges')\n")
    assert [fork.status for fork in warm_forks(run, isolation, 2)] == ["held"] * 2
    assert (cold_starts, here.world.ledger) == ([], [])


def test_forks_of_one_function_share_a_parent_wherever_their_copies_are(here):
    source = 'LOADED = "wave" in sys.modules\nimport wave\n@rr.agent(workspace=".")\ndef main(): return LOADED'
    assert [fork.output for fork in warm_forks(here.record(source), "guard", 2)] == [False, True]


def test_a_variable_set_before_an_import_still_reaches_the_library(here):
    source = 'os.environ["AIOHTTP_NO_EXTENSIONS"] = "1"'
    run = here.record(f"{source}\nimport aiohttp\n@rr.agent\ndef main(): return aiohttp.helpers.NO_EXTENSIONS")
    assert [fork.output for fork in warm_forks(run, "guard")] == [True] * 3
