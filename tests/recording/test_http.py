"""The caller gets the same bytes with no recorder, while recording, and on replay."""

import gzip
import threading

import pytest

CLIENTS = {
    "httpx": "import httpx as lib\nclient = lib.Client(verify=False)",
    "httpx2": "import httpx2 as lib\nclient = lib.Client(verify=False)",
    "requests": "import requests as lib\nclient = lib.Session()",
}
EVERY_BYTE = bytes(range(256))


@pytest.fixture(params=CLIENTS.values(), ids=CLIENTS)
def client(request):
    return request.param


def test_bodies_survive(project, client):
    zipped = {"Content-Encoding": "gzip"}
    project.world.routes |= {
        "/gzip": lambda h: h.reply(gzip.compress(b'{"a":  1.50}'), headers=zipped),
        "/empty": lambda h: h.reply(b"", headers=zipped),
        "/echo": lambda h: h.reply(h.body, status=418),
        "/moved": lambda h: h.reply(b"", status=302, headers={"Location": "/gzip"}),
    }
    run = project.record(f"""{client}
@rr.agent
def main():
    replies = [client.get(URL + path) for path in ("/gzip", "/empty", "/moved")]
    replies.append(client.post(URL + "/echo", **{{"data" if lib.__name__ == "requests" else "content": bytes(range(256))}}))
    try:
        client.get("http://127.0.0.1:{closed_port()}/")
    except Exception as error:
        return [[reply.status_code, reply.content.hex()] for reply in replies], type(error).__name__
""")
    assert run.output[0][:2] == [[200, b'{"a":  1.50}'.hex()], [200, ""]]
    assert run.output[0][3] == [418, EVERY_BYTE.hex()]
    project.world.stop()
    assert project.json("verify", "last")["status"] == "ok"


def closed_port():
    import socket

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def test_events_pass_through_as_they_arrive_and_an_early_close_is_noted(project, client):
    seen = threading.Semaphore(0)

    def events():
        for event in (b"data: 1\n\n", b"data: 2\n\n"):
            yield event
            assert seen.acquire(timeout=20)  # The next goes out only once the agent has this one.
        seen.acquire(timeout=20)

    project.world.routes |= {"/events": lambda h: h.stream(events()), "/seen": lambda h: (seen.release(), h.reply({}))}
    run = project.record(f"""{client}
@rr.agent
def main():
    plain = lib.__name__ == "requests"
    with client.get(URL + "/events", stream=True) if plain else client.stream("GET", URL + "/events") as reply:
        chunks = reply.iter_content(None) if plain else reply.iter_bytes()
        return [(next(chunks).decode(), get("/seen"))[0] for _ in range(2)]
""")
    seen.release()
    assert run.output == ["data: 1\n\n", "data: 2\n\n"]
    assert (run.steps[0].result["text"], run.steps[0].result["closed_early"]) == ("".join(run.output), True)
    assert project.json("verify", "last")["status"] == "ok"


def test_async_iteration_and_a_generated_body(project):
    project.world.routes["/three"] = lambda h: h.stream([b"a", b"b", b"c"])
    run = project.record(
        """
        import asyncio, httpx2

        async def body():
            yield b"one "
            yield b"two"

        async def talk():
            async with httpx2.AsyncClient(verify=False) as client, client.stream("GET", URL + "/three") as reply:
                await client.post(URL + "/upload", content=body())
                return b"".join([chunk async for chunk in reply.aiter_bytes()]).decode()

        main = rr.agent(talk)
        """,
        call="assert asyncio.run(talk()) == asyncio.run(main())",
    )
    assert run.output == "abc"
    assert project.json("verify", "last")["status"] == "ok"
    assert project.world.ledger == [("/upload", b"one two")] * 2


def test_a_multipart_upload_matches_under_a_fresh_boundary(project, client):
    project.record(f'{client}\n@rr.agent\ndef main(): client.post(URL + "/up", files={{"f": ("f", b"\\xff content")}})')
    assert project.json("verify", "last")["status"] == "ok"
    project.edit("agent.py", " content", " cOntent")
    assert project.json("verify", "last", code=1)["divergence"]["step"] == 1
    assert len(project.world.ledger) == 1


OTHER_CLIENTS = {
    "urllib": """
        import urllib.error, urllib.request

        async def fetch(path, body):
            try:
                reply = urllib.request.urlopen(URL + path, body and iter([body]))
            except urllib.error.HTTPError as error:
                reply = error
            with reply:
                return reply.status, reply.headers["Content-Type"], [line.hex() for line in reply]
    """,
    "aiohttp": """
        import aiohttp

        async def fetch(path, body):
            async with aiohttp.ClientSession() as session, session.request("POST" if body else "GET", URL + path, data=body) as reply:
                return reply.status, reply.content_type, [line.hex() async for line in reply.content]
    """,
}


@pytest.mark.parametrize("source", OTHER_CLIENTS.values(), ids=OTHER_CLIENTS)
def test_urllib_and_aiohttp(project, source):
    project.world.routes |= {
        "/events": lambda h: h.stream([b"a\n", b"b\n"]),
        "/echo": lambda h: h.reply(h.body, status=418),
        "/moved": lambda h: h.reply(b"", status=302, headers={"Location": "/events"}),
    }
    source += """
        async def talk():
            return [await fetch(*request) for request in (("/moved", None), ("/echo", bytes(range(256))), ("/pay", b"1"))]

        import asyncio
        main = rr.agent(talk)
    """
    run = project.record(source, call="assert asyncio.run(talk())[:2] == asyncio.run(main())[:2]")
    assert ([step.result["status"] for step in run.steps], run.gaps) == ([302, 200, 418, 200], [])
    assert project.fork("--at", "1").output == run.output
    project.world.stop()
    assert project.json("verify", run.id)["status"] == "ok"
    assert len(project.world.ledger) == 2
