"""A run for each request, with real servers on loopback."""

import re
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support import programs
from tests.support.project import REPOSITORY, stored_bytes
from tests.support.serving import free_port, own_runs, recording, running

APPLICATION = """
import asyncio, contextlib, os
import httpx
from fastapi import FastAPI, Header, HTTPException

URL, client = os.environ["WORLD"], httpx.AsyncClient(verify=False, timeout=100, limits=httpx.Limits(max_connections=8))
everyone = asyncio.Barrier(int(os.environ.get("AT_ONCE", 1)))

async def ask(text):
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": text}]}
    return (await client.post(f"{URL}/v1/chat/completions", json=request)).json()["choices"][0]["message"]["content"]

@contextlib.asynccontextmanager
async def lifespan(app):
    if os.environ.get("ANNOUNCES"):
        await client.post(f"{URL}/charges", json={"at": "start-up"})
    yield

app, said = FastAPI(lifespan=lifespan), []

@app.post("/chat")
async def chat(turn: dict, authorization: str = Header(None)):
    if authorization != os.environ.get("SHOP_TOKEN"):
        raise HTTPException(401)
    await client.post(f"{URL}/charges", json=turn)
    await everyone.wait()
    answer = await ask(turn["user"])
    await everyone.wait()
    await asyncio.to_thread(httpx.post, f"{URL}/charges", json={**turn, "again": True}, verify=False)
    return answer

@app.post("/note")
async def note(turn: dict):
    with open("notes.txt", "a") as notes:
        notes.write(turn["user"])
    return await ask(open("notes.txt").read()) if turn.get("ask") else "noted"

@app.post("/turn")
async def turn(turn: dict):
    import runopsy_replay as rr
    rr.tag(thread="t")
    said.append(await ask(turn["user"]))
    return said
"""
HISTORY = """
import sqlite3, sys
sys.path.append(os.path.abspath("../site-packages"))
import history
database = sqlite3.connect("history.db", isolation_level=None)
database.execute("CREATE TABLE IF NOT EXISTS said (text)")
"""


@pytest.fixture
def serve(project):
    project.world.brain = lambda request: f"Hello, {request['messages'][0]['content']}."
    project.write("app.py", APPLICATION)
    project.port = free_port()
    return lambda: recording(project, "uvicorn", "app:app", "--port", project.port, port=project.port)


def post(project, path, headers=None, **body):
    return httpx.post(f"http://127.0.0.1:{project.port}{path}", json=body, headers=headers, timeout=100, verify=False)


def test_200_requests_at_once_keep_their_own_calls_and_a_kill_loses_none(project, serve):
    project.env["AT_ONCE"], users = "200", [f"user-{number:03}" for number in range(200)]
    with serve() as command, ThreadPoolExecutor(200) as pool:
        answers = list(pool.map(lambda user: post(project, "/chat", user=user).text, users))
        [server] = [it for it in psutil.Process(command.pid).children() if "app:app" in it.cmdline()]
        server.kill()
        runs = {run.arguments["json"]["user"]: run for run in own_runs(project, 200)}
    for user, answer in zip(users, answers, strict=True):
        run = runs[user]
        assert (run.status, run.output, [step.kind for step in run.steps]) == ("ok", answer, ["http", "model", "http"])
        assert [set(re.findall(r"user-\d+", str(step.args))) for step in run.steps] == [{user}] * 3


def test_a_request_that_calls_no_model_leaves_no_run_and_an_early_write_is_made_once(project, serve):
    with serve():
        post(project, "/note", user="ada", ask=True)
        assert post(project, "/note", user="bob").text == '"noted"'
        post(project, "/note", user="cyd", ask=True)
        first, second = own_runs(project, 2)
    assert (first.output, second.output) == ('"Hello, ada."', '"Hello, adabobcyd."')
    assert project.json("verify", second.id)["status"] == "ok"
    own = next(run.id for run in project.store.summaries() if run.kind == "command")
    assert "own process" in project.cli("verify", own, code=None).stderr


def test_a_call_at_start_up_meets_the_gate_and_a_key_is_not_stored(project, serve):
    project.env |= {"ANNOUNCES": "1", "SHOP_TOKEN": (token := "made-up-7c1f0b9e52d84a6f")}
    with serve():
        post(project, "/chat", {"authorization": token}, user="ada")
        [run] = own_runs(project, 1)
    assert len(run.steps) == 3 and token.encode() not in stored_bytes(project.store.path)
    change = ("--at", "2", "--result", '"Hi."')
    held = project.fork(*change, run=run.id, code=3)
    assert held.step(held.stop["step"]).args["json"] == {"at": "start-up"}
    del project.env["ANNOUNCES"]
    assert project.fork(*change, run=run.id).output == '"Hi."' and len(project.world.ledger) == 3


def test_a_thread_of_requests_is_followed_in_one_life_of_the_application(project, serve, isolation):
    with serve():
        for user in ("ada", "bob"):
            post(project, "/turn", user=user)
        first, _ = own_runs(project, 2)
    assert (
        project.fork("--at", "1", "--result", '"Hi."', "--follow-thread", "--isolation", isolation, run=first.id).output
        == '["Hi.","Hello, bob."]'
    )


def test_the_plan_for_a_server_of_another_kind_is_refused(project, serve):
    project.write(
        "other.py",
        f"""
        from aiohttp import web
        from app import ask

        async def chat(request):
            return web.Response(text=await ask("ada"))

        app = web.Application()
        app.router.add_post("/chat", chat)
        web.run_app(app, host="127.0.0.1", port={project.port})
        """,
    )
    with recording(project, "python", "other.py", port=project.port):
        assert post(project, "/chat").text == "Hello, ada."
    assert "a server on aiohttp" in project.caveats("--at", "1")["not_executable"]


def test_the_plan_for_a_server_behind_the_gateway_that_is_not_nodes_is_refused(project, serve):
    command = (
        "python",
        "-m",
        "runopsy_replay",
        "record",
        "--gateway",
        "--",
        "uvicorn",
        "app:app",
        "--port",
        project.port,
    )
    with running(project, *command, port=project.port):
        assert post(project, "/chat", user="ada").text == '"Hello, ada."'
    assert f"a server on port {project.port}" in project.caveats("--at", "1")["not_executable"]


def test_a_failed_request_verifies_and_a_response_is_compared_without_its_fresh_ids(project, serve):
    project.write("../site-packages/ids.py", "import uuid\nnew = lambda: str(uuid.uuid4())")
    project.edit(
        "app.py",
        "app, said =",
        "import sys; sys.path.append(os.path.abspath('../site-packages')); import ids\napp, said =",
    )
    project.edit("app.py", "return said", 'return {"id": ids.new(), "cents": 499 // turn["share"]}')
    with serve():
        assert [post(project, "/turn", user="ada", share=share).status_code for share in (1, 0)] == [200, 500]
        answered, failed = own_runs(project, 2)
    assert (failed.status, failed.output) == ("failed", "Internal Server Error")
    assert [project.json("verify", run.id)["status"] for run in (answered, failed)] == ["ok", "ok"]
    project.edit("app.py", "499", "999")
    assert project.json("verify", answered.id, code=1)["divergence"]["field"] == "output"


def test_a_librarys_change_to_a_database_before_the_model_call_is_made_once(project, serve):
    project.write(
        "../site-packages/history.py",
        "def add(database, text):\n    database.execute('INSERT INTO said VALUES (?)', [text])\n    return str(database.execute('SELECT * FROM said').fetchall())",
    )
    project.edit("app.py", "app, said =", HISTORY + "app, said =")
    project.edit(
        "app.py", 'said.append(await ask(turn["user"]))', 'return await ask(history.add(database, turn["user"]))'
    )
    with serve():
        for user in ("ada", "bob"):
            post(project, "/turn", user=user)
        _, second = own_runs(project, 2)
    assert second.output == "\"Hello, [('ada',), ('bob',)].\""
    assert project.fork("--at", "1", run=second.id).output == second.output


def test_a_plain_node_server_has_a_run_for_each_request(project, serve, sandboxed):
    project.write(
        "server.cjs",
        f"""
        const http = require("node:http");
        http.createServer((request, response) => {{
          let body = "";
          request.on("data", chunk => (body += chunk)).on("end", () => {{
            if (request.url !== "/chat") return response.end("ok");
            const asked = http.request(`${{process.env.WORLD}}/v1/chat/completions`, {{ method: "POST" }}, async reply => {{
              response.write("data: ");
              response.end((await require("node:stream/consumers").json(reply)).choices[0].message.content);
            }});
            asked.end(JSON.stringify({{ model: "gpt-4o", messages: [{{ role: "user", content: JSON.parse(body).user }}] }}));
          }});
        }}).listen({project.port});
        """,
    )
    users = [f"user-{number}" for number in range(20)]
    with (
        recording(project, programs.require_program("node"), "server.cjs", port=project.port),
        ThreadPoolExecutor(20) as pool,
    ):
        assert post(project, "/health").text == "ok"
        list(pool.map(lambda user: post(project, "/chat", user=user), users))
        runs = own_runs(project, 20)
    assert {run.arguments["json"]["user"]: (run.output, len(run.steps)) for run in runs} == {
        user: (f"data: Hello, {user}.", 1) for user in users
    }
    assert project.fork("--at", "1", "--result", '"Hi."', run=runs[0].id).output == "data: Hi."


def test_the_guide_runs_as_written(project, serve):
    programs.require_program("curl")
    guide = (REPOSITORY / "docs/servers.md").read_text().replace("8200", str(project.port))
    program, start, session = (
        re.search(f"```{form}\n(.*?)```", guide, re.DOTALL)[1] for form in ("python", "sh", "console")
    )
    project.write("app.py", program)
    with recording(project, *start.removeprefix("runopsy record --").split(), port=project.port):
        for command, *expected in (part.splitlines() for part in session.split("$ ")[1:]):
            lines = project.run("sh", "-c", command).stdout.splitlines()
            assert [line for line in expected if line not in lines] == [], lines
    assert project.load().output == '"ada: It left today."'
