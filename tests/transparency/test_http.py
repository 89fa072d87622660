"""A server gets the same request, and the program the same response, whether or not the call is recorded."""

import gzip
import hashlib
import importlib.util
import shutil
import sys
from pathlib import Path

import pytest

UPLOADS = """
import asyncio, io, urllib.request
import aiohttp, httpx, requests

CONTENT = os.environ.get("LETTER", "x").encode() * SIZE

class Trickle:
    len = SIZE
    def __init__(self): self.content = io.BytesIO(CONTENT)
    def read(self, size): return self.content.read(min(size, 1000))

def pieces():
    yield from (CONTENT[:10], CONTENT[10:])

async def async_pieces():
    for piece in pieces():
        yield piece

async def async_uploads():
    async with aiohttp.ClientSession() as session, httpx.AsyncClient(verify=False) as client:
        await client.put(URL + "/up", content=async_pieces())
        for body in (async_pieces(), io.BufferedReader(io.BytesIO(CONTENT))):
            await (await session.put(URL + "/up", data=body)).read()

def main():
    reader = Trickle()
    assert requests.put(URL + "/up", data=reader).request.body is reader
    requests.put(URL + "/up", data=pieces())
    requests.put(URL + "/moved", data=io.BytesIO(CONTENT))
    urllib.request.urlopen(URL + "/up", Trickle()).read()
    urllib.request.urlopen(urllib.request.Request(URL + "/up", Trickle(), {"Content-Length": SIZE})).read()
    httpx.put(URL + "/up", content=pieces(), verify=False)
    httpx.post(URL + "/form", files={"file": io.BytesIO(CONTENT)}, verify=False)
    asyncio.run(async_uploads())
"""


@pytest.fixture
def received(world):
    """Each upload's framing and digest."""
    seen = []

    def take(handler):
        framing = handler.headers["Content-Length"], handler.headers["Transfer-Encoding"]
        seen.append((*framing, hashlib.sha256(handler.body).hexdigest()))
        handler.reply({})

    world.routes |= {"/up": take, "/moved": lambda handler: handler.reply({}, 307, {"Location": "/up"})}
    return seen


def record(project):
    return project.cli("record", "--", sys.executable, "agent.py").stdout


@pytest.mark.parametrize("size", [3000, 5 << 20])
def test_an_upload_arrives_as_unrecorded_and_is_compared(project, received, size):
    project.agent(UPLOADS.replace("SIZE", str(size)))
    project.run(sys.executable, "agent.py")
    plain, received[:] = received[:], []
    record(project)
    assert received == plain and len(plain) == 9
    run = project.load()
    assert ("blake3" in str(run.step(1).args)) == (size > 3000)
    assert project.json("verify", run.id)["status"] == "ok"
    project.env["LETTER"] = "y"
    assert project.json("verify", run.id, code=1)["status"] == "diverged"
    assert received == plain


RESPONSES = """
import urllib.request
import requests

@rr.tool(effect="read")
def note(seen): pass

def main():
    session = requests.Session()
    for path in ("/long", "/zipped", "/chunks", "/unmeasured"):
        reply = session.get(URL + path, stream=True)
        raw = reply.raw
        if not os.environ.get("RUNOPSY_FORK"):
            live = raw.fileno() > 0, raw.version, raw.length_remaining, raw.retries.total, raw.connection is not None
            print(type(raw).__name__, raw.geturl(), raw.chunked, *live, file=sys.stderr)
        sizes = [len(chunk) for chunk in reply.iter_content(30_000)]
        note(sizes if path != "/zipped" else sum(sizes))
        print(sizes if path != "/zipped" else sum(sizes), len(b"".join(session.get(URL + path, stream=True).iter_content(None))))
        with urllib.request.urlopen(URL + path) as reply:
            if not os.environ.get("RUNOPSY_FORK"):
                print(reply.length, reply.chunked, reply.version, reply.fileno() > 0, file=sys.stderr)
            print(len(reply.read()) > 0, reply.isclosed())
"""


def old_urllib3(folder):
    """pip carries a copy."""
    pip = importlib.util.find_spec("pip")
    copy = Path(pip.origin if pip else "").parent / "_vendor/urllib3"
    if not copy.exists() or '"1.26' not in (copy / "_version.py").read_text():
        pytest.skip("this environment has no pip with urllib3 1.26 in it")
    shutil.copytree(copy, folder / "urllib3")
    return str(folder)


@pytest.mark.parametrize("is_old", [False, True], ids=["urllib3", "urllib3 1.26"])
def test_a_response_reads_as_unrecorded(project, tmp_path, is_old):
    ports = []

    def long(handler):
        ports.append(handler.client_address[1])
        handler.reply(b"x" * 100_000)

    def unmeasured(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + b"x" * 100_000)
        handler.close_connection = True

    project.world.routes |= {
        "/long": long,
        "/zipped": lambda handler: handler.reply(gzip.compress(b"x" * 100_000), 200, {"Content-Encoding": "gzip"}),
        "/chunks": lambda handler: handler.stream([b"a" * 20_000, b"bb", b"c"]),
        "/unmeasured": unmeasured,
    }
    if is_old:
        project.env["PYTHONPATH"] = old_urllib3(tmp_path / "site-packages")
    project.agent(RESPONSES)
    plain = project.run(sys.executable, "agent.py")
    recorded = project.cli("record", "--", sys.executable, "agent.py")
    assert recorded.stdout == plain.stdout
    assert recorded.stderr.partition("runopsy: recorded run")[0] == plain.stderr
    assert ports[3] == ports[4], "the session's connection was not used again"
    assert project.json("verify", "last")["status"] == "ok"
