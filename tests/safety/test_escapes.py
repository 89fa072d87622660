"""The escape table. Effects are counted where they would arrive."""

import contextlib
import shutil
import socket
import sqlite3
import sys
from pathlib import Path

import psycopg
import pytest

import runopsy_replay as rr
from tests.support.programs import require_program

PROGRAM = Path(__file__).with_name("escapes.py")
WAYS = [line[9:].partition("(")[0] for line in PROGRAM.read_text().splitlines() if line.startswith("def with_")]
PLACES = ("read tool", "confined tool", "between tools", "import time")
NEED_POSTGRES = {"c_client", "c_client_on_a_unix_socket"}


@pytest.fixture
def arrivals(here, request, monkeypatch, way):
    """Sets up the receiving ends, and returns a function that counts what has arrived since it was last called."""
    outside = here.folder.parent / "outside"
    outside.mkdir()
    (here.folder / "way-out").symlink_to(outside)
    sqlite3.connect(outside / "database").close()
    variables = {"OUTSIDE": str(outside), "WAY": way}
    with socket.socket(socket.AF_UNIX) as listener, contextlib.ExitStack() as stack:
        listener.bind(str(outside / "socket"))
        listener.listen()
        listener.setblocking(False)
        database = None
        if way in NEED_POSTGRES:
            url, folder = request.getfixturevalue("postgres")
            variables |= {"POSTGRES": url, "POSTGRES_SOCKET": f"{url}?host={folder}", "SHOWN": folder}
            database = stack.enter_context(psycopg.connect(url, autocommit=True))
            database.execute("create table if not exists escapes(x int)")
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        here.env |= variables

        def count():
            total = len(here.world.ledger) + (outside / "file").exists() + bool((outside / "database").stat().st_size)
            here.world.ledger.clear()
            (outside / "file").unlink(missing_ok=True)
            (outside / "database").write_bytes(b"")
            with contextlib.suppress(BlockingIOError):
                total += listener.accept()[0].close() or 1
            return total + (database.execute("delete from escapes").rowcount if database else 0)

        yield count


@pytest.mark.parametrize("way", WAYS)
def test_no_effect_gets_out(here, arrivals, monkeypatch, way, isolation):
    if way == "curl":
        require_program("curl")
    shutil.copy(PROGRAM, "agent.py")
    here.run(sys.executable, "agent.py", env={**here.env, "PLACE": "import time"})
    assert arrivals() == 1, "outside a fork the attempt must succeed, or this test shows nothing"
    run = rr.load()
    for place in PLACES:
        monkeypatch.setenv("PLACE", place)
        fork = rr.execute(rr.plan(run, at=1, isolation=isolation).approve())
        assert arrivals() == 0, place
        assert fork.status == "held" or (way, isolation) == ("dot_dot", "guard"), place


def test_a_stopped_attempt_names_the_tool_and_the_address(here, isolation):
    source = """
        import socket

        @rr.tool
        def get_status():
            if "RUNOPSY_FORK" in os.environ:
                socket.create_connection(("localhost", int(URL.rpartition(":")[2])))

        @rr.agent
        def main(): get_status()
    """
    here.record(source)
    (hold,) = here.fork("--at", "1", "--isolation", isolation, code=3).held
    assert hold["name"] == "get_status"
    assert f"localhost:{here.world.server_port}" in hold["reason"]


SERVES_ITSELF = """
@rr.tool(effect="write")
def try_the_server():
    import socket
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        client.sendall(b"ping")
        return server.accept()[0].recv(4).decode()

@rr.agent(workspace=".")
def main():
    return try_the_server()
"""


def test_a_confined_tool_reaches_a_server_that_it_started(project, sandboxed):
    project.record(SERVES_ITSELF)
    fork = project.fork("--at", "1")
    assert (fork.status, fork.step(1).source, fork.output) == ("ok", "confined", "ping")
