import json
import threading

import pytest

import runopsy_replay as rr
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.opening import open_project
from runopsy_replay.operations.proposing import make_spec
from runopsy_replay.operations.requests import ForkRules
from runopsy_replay.workers import InDoubt, open_workers
from tests.suites.desk import Cluster, change_desk, counts, items_kept, record_desk, start_replay, wait_until


@pytest.fixture
def cluster(project, tmp_path):
    pytest.importorskip("distributed")
    started = Cluster(tmp_path / "cluster", project.env)
    yield started
    started.close()


def test_a_replay_outlives_a_killed_worker(project, cluster):
    record_desk(project, 16)
    change_desk(project, altered=[3, 12], broken=[9])
    doomed, _ = cluster.add_workers("one", "two")
    with start_replay(project, "--scheduler", cluster.address) as process:
        wait_until(lambda: items_kept(project) >= 6 or process.poll() is not None)
        doomed.kill()
        output, errors = process.communicate()
    assert process.returncode == 0, errors
    report = json.loads(output)
    assert counts(report) == (13, 2, 1), report
    assert project.world.ledger == []
    replay = project.load(report["items"][0]["replay"])
    assert (replay.parent, replay.header.workspace) == (report["items"][0]["run"], str(project.folder))
    assert rr.diff(replay).first_difference is None
    assert list((cluster.folder / "two").rglob("agent.py")) == []


def test_a_lost_fork_that_may_act_is_in_doubt_and_not_run_again(here, cluster, world):
    record_desk(here, 1)
    (doomed,) = cluster.add_workers("one")
    run, arrived, released = here.load(), [], threading.Event()

    def slow_refund(request):
        arrived.append(request.body)
        released.wait(120)

    with open_workers(scheduler=cluster.address) as workers:
        harmless = workers.run_fork(run, make_spec(open_project(), run, 2, rr.Result("done")), RunOptions())
        assert (harmless.status, (harmless.workspace / "agent.py").exists()) == ("ok", True)
        assert workers.run_task(abs, -2) == 2
        world.routes["/refunds"] = slow_refund
        order = make_spec(open_project(), run, 1, rr.Result({"cents": 7}), ForkRules.of(allow="refund"))
        future = workers.submit(workers.run_fork, run, order, RunOptions())
        wait_until(lambda: arrived or future.done())
        doomed.kill()
        cluster.add_workers("two")
        with pytest.raises(InDoubt):
            future.result(120)
    released.set()
    assert len(arrived) == 1


def test_a_bad_address_gets_a_sentence(project):
    pytest.importorskip("distributed")
    record_desk(project, 1)
    errors = project.cli("replay", "--scheduler", "nonsense://", code=2).stderr
    assert errors.startswith("runopsy: No Dask scheduler") and errors.count("\n") == 1
