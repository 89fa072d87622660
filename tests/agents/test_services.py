"""Servers and workers that nobody edited. Three users at once make three runs, and one is verified, forked and held."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from tests.agents.busy_world import BusyWorld
from tests.agents.environments import environment, node_modules
from tests.support import programs
from tests.support.project import Project
from tests.support.serving import free_port, own_runs, recording, running

pytestmark = pytest.mark.timeout(600)
USERS = ("user-ada", "user-bob", "user-cyd")
SERVERS = {
    "uvicorn": "uvicorn fastapi_app:app --port PORT",
    "uvicorn-workers": "uvicorn fastapi_app:app --port PORT --workers 2",
    "hypercorn": "hypercorn fastapi_app:app --bind 127.0.0.1:PORT",
    "gunicorn": "gunicorn flask_app:app --bind 127.0.0.1:PORT --workers 2 --threads 3",
    "waitress": "waitress-serve --listen 127.0.0.1:PORT flask_app:app",
    "flask-reloader": "flask --app flask_app run --port PORT --debug",
    "own-main": "python own_main.py Hello",
}


def text_of(user):
    return f"I am {user}. Order 42 has not arrived."


@pytest.fixture
def world():
    with BusyWorld(at_once=3) as world:
        yield world


@pytest.fixture
def project(tmp_path, world, bare_env):
    folder = shutil.copytree(Path(__file__).with_name("services"), tmp_path / "project")
    project = Project(folder, SimpleNamespace(url=world.model_url))
    project.port = free_port()
    project.env = {**bare_env(environment("services") / "bin"), **world.env, "PORT": str(project.port)}
    return project


@pytest.fixture
def redis(project):
    port = free_port()
    project.env["REDIS_URL"] = f"redis://127.0.0.1:{port}"
    with running(project, programs.require_program("redis-server"), "--port", port, "--save", "", port=port):
        yield


def for_each_user(act):
    with ThreadPoolExecutor(len(USERS)) as pool:
        return list(pool.map(act, USERS))


def chat(project, user):
    with httpx.Client(base_url=f"http://127.0.0.1:{project.port}", timeout=120) as client:
        assert client.get("/health").status_code == 200
        return client.post("/chat", json={"user": user, "text": text_of(user)}).text


def each_users_run(project, world, answers):
    runs = own_runs(project, 3)
    assert len(runs) == len(world.ledger) == 3 and world.overlapped
    for user, answer in zip(USERS, answers, strict=True):
        [run] = [run for run in runs if user in str(run.arguments)]
        held = str([(step.args, step.result) for step in run.steps])
        assert [other for other in USERS if other in held] == [user]
        assert (run.status, run.output, run.gaps) == ("ok", answer, []) and "FINAL lost" in answer
    return run


def check_forks(project, world, run, *more):
    before, asked = project.files(), len(world.exchanges)
    assert project.json("verify", run.id)["status"] == "ok"
    assert len(world.exchanges) == asked

    def fork(status, code=0):
        at = next(step.index for step in run.steps if step.name.endswith("lookup_order"))
        return project.fork("--at", at, "--result", f'{{"status": "{status}"}}', *more, run=run.id, code=code)

    assert "FINAL delivered" in fork("PKG_DELIVERED").output
    damaged = fork("PKG_DAMAGED", code=None)
    assert damaged.status == "held" and "999" in str(damaged.step(damaged.stop["step"]).args)
    charges = len(world.ledger)
    assert fork("PKG_LOST, we think").output == run.output
    assert len(world.ledger) == charges <= 3 and project.files() == before


@pytest.mark.parametrize("name", SERVERS)
def test_services_each_request_is_a_run(name, project, world):
    with recording(project, *SERVERS[name].replace("PORT", str(project.port)).split(), port=project.port):
        run = each_users_run(project, world, for_each_user(lambda user: chat(project, user)))
        assert (run.arguments["method"], run.arguments["path"]) == ("POST", "/chat")
        check_forks(project, world, run)


@pytest.mark.parametrize(
    ("job", "worker", "client"),
    [
        ("jobs:support", "rq worker-pool -n 3 --url URL", "enqueue.py"),
        ("tasks:support", "celery -A tasks worker -c 3", "tasks.py"),
    ],
    ids=["rq", "celery"],
)
def test_services_each_job_is_a_run(job, worker, client, project, world, redis):
    project.write("runopsy.toml", f'[agents]\nfunctions = ["{job}"]\n')
    with recording(project, *worker.replace("URL", project.env["REDIS_URL"]).split()):
        answers = for_each_user(lambda user: project.run("python", client, user, text_of(user)).stdout.strip())
        run = each_users_run(project, world, answers)
        assert run.arguments == {"user": USERS[-1], "text": text_of(USERS[-1])}
        check_forks(project, world, run)


def test_services_a_spawned_pool_is_told_which_line_makes_its_jobs_runs(project, world):
    world.at_once = 1
    said = project.cli("record", "--", "python", "pool.py", "nobody", "Order 42?").stderr
    world.ledger.clear()
    project.write("runopsy.toml", said.partition("runopsy.toml:\n")[2].partition("runopsy:")[0])
    words = [word for user in USERS for word in (user, text_of(user))]
    answers = project.cli("record", "--", "python", "pool.py", *words).stdout.splitlines()
    check_forks(project, world, each_users_run(project, world, answers))


def test_services_a_caller_shares_its_trace_with_the_servers_run(project, world):
    world.at_once = 1
    with recording(project, "uvicorn", "fastapi_app:app", "--port", project.port, port=project.port):
        desks = for_each_user(
            lambda user: json.loads(
                project.cli("record", "--json", "--", "python", "front_desk.py", user, text_of(user)).stdout
            )["run"]
        )
        served = own_runs(project, 3)
    traces = [project.load(desk).tags["trace"] for desk in desks]
    assert len(set(traces)) == 3
    assert {run.tags["trace"]: run.arguments["json"]["user"] for run in served} == dict(zip(traces, USERS, strict=True))


def test_services_the_claude_agent_sdk_needs_no_flag(project, world):
    world.at_once = 1
    answer = project.cli("record", "--", "python", "claude_agent.py", USERS[0], text_of(USERS[0])).stdout
    run = project.load()
    assert run.output == answer == "FINAL lost RECEIPT_1\n" and len(project.store.summaries()) == 1
    check_forks(project, world, run)


def test_services_express_has_a_run_for_each_request_with_its_statements(project, world, postgres):
    import psycopg

    (project.folder / "node_modules").symlink_to(node_modules("services"))
    project.env["DATABASE_URL"] = postgres[0]
    with psycopg.connect(postgres[0], autocommit=True) as database:
        database.execute((project.folder / "schema.sql").read_text())

        def table():
            return database.execute("SELECT count(*), (SELECT last_value FROM turns_id_seq) FROM turns").fetchone()

        with recording(project, "node", "express_app.mjs", port=project.port):
            run = each_users_run(project, world, for_each_user(lambda user: chat(project, user)))
            assert [step.name for step in run.steps if step.kind == "sql"] == ["SELECT turns", "INSERT turns"]
            delivered = ("--at", "lookup_order", "--result", '{"status": "PKG_DELIVERED"}')
            assert project.fork(*delivered, run=run.id, code=None).stop["name"] == "INSERT turns"
            reread = project.fork("--at", "SELECT turns", run=run.id, code=None).step(1)
            assert (reread.source, reread.result["rowcount"]) == ("live", 2)
            check_forks(project, world, run, "--stub", 'INSERT turns={"rowcount": 1}')
        assert table() == (6, 6)
