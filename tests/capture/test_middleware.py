import asyncio
import contextlib
import io
import sqlite3
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fastapi
import flask
import fsspec
import httpx
import psycopg
import pytest
import requests

import runopsy_replay as rr
from runopsy_replay.bundles import archive


@pytest.fixture
def site(here, monkeypatch):
    """Makes a Flask application, known as `site:app`, and returns its client and its capture."""

    def make(to="bundles", **options):
        app, capture = flask.Flask("site"), rr.Capture(to, **options)
        app.wsgi_app = rr.CaptureWSGI(app.wsgi_app, capture, target="shop:app")

        @app.route("/<how>", methods=["GET", "POST"])
        def answer(how):
            for _ in range(flask.request.args.get("calls", 0, int)):
                requests.get(f"{here.world.url}/rates")
            if how == "stream":
                return (str(1 // number) for number in (1, 0))
            return {"ok": "fine", "busy": ("", 503), "taken": ("", 409), "declined": {"error": {"code": "declined"}}}[
                how
            ]

        return app.test_client(), capture

    module = type(sys)("shop")
    module.__file__ = str(here.write("shop.py", ""))
    monkeypatch.setitem(sys.modules, "shop", module)
    return make


def bundles(capture):
    return [archive.read(Path(path)) for path in capture.flush()]


def test_only_failures_are_kept_and_each_once(site):
    client, capture = site(codes=[409, "declined"])
    for how in ("ok", "crash", "crash", "busy", "taken", "declined", "ok"):
        client.get(f"/{how}", buffered=True)
    with pytest.raises(ZeroDivisionError):
        client.get("/stream", buffered=True)
    kinds = [bundle.manifest["signature"]["type"] for bundle in bundles(capture)]
    assert kinds == ["KeyError", "FailedResponse", "FailedResponse", "FailedResponse", "ZeroDivisionError"]
    assert capture.budget.used == 0
    other_worker, capture = site()
    other_worker.get("/crash")
    assert capture.flush() == []


def test_the_kill_switch_needs_no_restart(site, here):
    client, capture = site()
    client.get("/ok", buffered=True)
    switch = here.write("bundles/OFF", "")
    assert (client.get("/crash").status_code, capture.flush()) == (500, [])
    switch.unlink()
    client.get("/crash")
    assert len(capture.flush()) == 1


def test_a_truncated_capture_says_that_it_is_incomplete(site):
    client, capture = site(max_request_bytes=5000)
    client.get("/crash?calls=10")
    (bundle,) = bundles(capture)
    assert not bundle.manifest["complete"]
    assert 0 < len(bundle.run.calls) < 10
    assert capture.budget.peak <= 5000


def test_a_fault_in_capture_never_touches_the_response(site, here, caplog):
    for options in ({"to": here.write("a-file", "")}, {"flags": lambda: 1 / 0}):
        client, capture = site(**options)
        assert (client.get("/busy").status_code, client.get("/ok").text, capture.flush()) == (503, "fine", [])
        assert capture.budget.used == 0
    assert caplog.text.count("was not captured") == 2


def test_a_url_gets_the_unread_body_and_no_credential(site, tmp_path):
    client, capture = site(f"memory://{tmp_path.name}", flags={"NEW_CHECKOUT": "on"})
    client.set_cookie("session", "c00kie-0123456789")
    client.post("/crash?api_key=q-0123456789", json={"count": 3}, headers={"Authorization": "Bearer t0ken-0123456789"})
    with fsspec.open(*capture.flush()) as file:
        data = file.read()
    bundle = archive.from_bytes(data)
    assert (bundle.run.entry["kwargs"]["json"], bundle.flags) == ({"count": 3}, {"NEW_CHECKOUT": "on"})
    with zipfile.ZipFile(io.BytesIO(data)) as members:
        assert not any(b"0123456789" in members.read(name) for name in members.namelist())


def test_what_waited_for_the_failure_is_recorded_as_if_at_once(here, postgres):
    token = "t0ken-0123456789-abcdef"
    echo = rr.tool(effect="read", name="echo")(lambda text: [text, requests.get(f"{here.world.url}/inner").json()])

    def work():
        echo(token)  # It is known for a secret only from the request below.
        requests.post(f"{here.world.url}/v1/traces", data=b"spans", headers={"content-type": "application/x-protobuf"})
        with psycopg.connect(postgres[0]) as database:
            database.execute("SELECT 7 AS number, 'x' AS letter, NULL AS nothing")
        requests.get(f"{here.world.url}/rates", headers={"Authorization": f"Bearer {token}"})
        raise ValueError("broken")

    capture = rr.Capture("bundles", pseudonyms=False)
    for options in ({}, {"capture": capture}):
        with pytest.raises(ValueError, match="broken"):
            rr.agent(**options)(work)()
    (bundle,) = bundles(capture)
    captured, steps = bundle.run.calls, rr.load("last").steps
    assert [(call["i"], call.get("p"), call["a"], call["n"]) for call in captured] == [
        (step.index, step.parent, step.after, step.name) for step in steps
    ]
    assert [call["r"] for call in captured[1:]] == [step.result_tree for step in steps[1:]]
    assert len(captured) == 4
    assert token not in str(captured)


def test_wrong_options_stop_the_start(here):
    for options in ({"max_request_bytes": 0}, {"recipient": "x"}, {"recipients": ["x"]}):
        with pytest.raises(rr.RunopsyError):
            rr.Capture("bundles", **options)
    with pytest.raises(rr.RunopsyError, match="takes a Capture"):
        rr.agent(capture="bundles")


@pytest.mark.parametrize("protocol", ["asgi", "wsgi"])
def test_200_concurrent_requests_keep_to_their_own_bundles_and_the_cap(site, here, protocol):
    with contextlib.closing(sqlite3.connect("rows.db")) as database:
        database.execute("create table t (id integer primary key)")
    capture = rr.Capture("bundles", interval=0, max_process_bytes=2 << 20, pseudonyms=False)

    def query(number):
        with contextlib.closing(sqlite3.connect("rows.db")) as database:
            database.execute("select * from t where id = ?", [number])

    def finish(number):
        query(number)
        if number % 20 == 0:
            raise ValueError(number)
        return "ok"

    if protocol == "wsgi":
        app, together = flask.Flask("site"), threading.Barrier(200)
        app.wsgi_app = rr.CaptureWSGI(app.wsgi_app, capture, target="shop:app")

        @app.get("/<int:number>")
        def answer(number):
            requests.get(f"{here.world.url}/{number}")
            together.wait(120)
            return finish(number)

        with ThreadPoolExecutor(200) as pool:
            list(pool.map(lambda number: app.test_client().get(f"/{number}", buffered=True), range(200)))
    else:
        app, together, outside = fastapi.FastAPI(), asyncio.Barrier(200), httpx.Client(verify=False, timeout=120)
        app.add_middleware(rr.CaptureASGI, capture=capture, target="shop:app")

        @app.get("/{number}")
        async def answer(number: int):
            await asyncio.to_thread(outside.get, f"{here.world.url}/{number}")
            await together.wait()
            return finish(number)

        async def visit():
            async with httpx.AsyncClient(transport=httpx.ASGITransport(app, raise_app_exceptions=False)) as client:
                await asyncio.gather(*(client.get(f"http://site/{number}") for number in range(200)))

        with outside:
            asyncio.run(visit())
    found = bundles(capture)
    assert len(found) == 10
    for bundle in found:
        number = int(bundle.run.entry["kwargs"]["path"][1:])
        http, sql = bundle.run.calls
        assert (http["r"]["json"], sql["args"]["params"]) == ({"path": f"/{number}"}, [number])
    assert capture.budget.used == 0 < capture.budget.peak <= 2 << 20


def test_a_factory_with_a_lifespan_and_a_listed_code_is_reproduced(project):
    project.write(
        "shop.py",
        """
        import contextlib, uuid, fastapi, httpx, pydantic, runopsy_replay as rr

        class Order(pydantic.BaseModel):
            id: uuid.UUID = pydantic.Field(default_factory=uuid.uuid4)
            count: int

        @contextlib.asynccontextmanager
        async def lifespan(app):
            yield {"stock": 2}

        def create_app():
            app = fastapi.FastAPI(lifespan=lifespan)
            app.add_middleware(rr.CaptureASGI, capture=rr.Capture("bundles", codes=[409]))

            @app.post("/orders")
            def order(request: fastapi.Request, body: Order):
                httpx.get(f"WORLD/{body.id}", verify=False)
                if body.count > request.state.stock:
                    raise fastapi.HTTPException(409)
            return app
        """.replace("WORLD", project.world.url),
    )
    visit = "import shop, fastapi.testclient as t\nwith t.TestClient(shop.create_app()) as c: c.post('/orders', json={'count': 3})"
    project.run(sys.executable, "-c", visit)
    (bundle,) = project.folder.glob("bundles/*.repro")
    assert project.json("repro", bundle, "--yes", code=1)["verdict"] == "reproduced"
