"""What the isolation refuses ends the fork, what it can carry works, and a fork finds only the files of its time."""

import json
import os
import shutil
import socket
import sys

import pytest

from runopsy_core.errors import Refused
from runopsy_replay.isolation import backends, bubblewrap
from runopsy_replay.isolation.kernel import walls
from tests.support.project import stored_bytes

LASTING_SHELL = """
import subprocess

@rr.tool(effect="read")
def choose():
    return "true"

@rr.tool(effect="write")
def run(command):
    shell = subprocess.Popen(["bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    shell.stdin.write(command)
    shell.stdin.close()
    return shell.stdout.read()

@rr.agent(workspace=".")
def main():
    return run(choose())
"""
IN_PROCESS = """
import ctypes, socket

@rr.tool(effect="read")
def choose():
    return "0"

@rr.tool(effect="read")
def look(code):
    try:
        return str(eval(code))
    except OSError as error:
        return type(error).__name__

@rr.agent(workspace=".")
def main():
    return look(choose())
"""


def fork_with(project, text, *words, code=0):
    return project.fork("--at", "1", "--result", json.dumps(text), *words, run=project.run_id, code=code)


def record(project, source):
    project.run_id = project.record(source).id


@pytest.fixture
def home(project, tmp_path):
    project.env["HOME"] = str(folder := tmp_path / "home")
    folder.mkdir()
    return folder


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("curl -s -d 1 $WORLD/charges", "a POST"),
        ("env -i curl -s $WORLD/orders/42", "tried to reach 127.0.0.1:"),
        ("getent hosts shop.invalid", "tried to look up shop.invalid"),
        ("echo x > $OUTSIDE/file", "tried to write"),
        ("rm $OUTSIDE/kept", "tried to write"),
    ],
)
def test_what_a_child_is_refused_ends_the_fork(project, world, sandboxed, tmp_path, command, reason):
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    project.env["OUTSIDE"] = str(outside)
    record(project, LASTING_SHELL)
    (hold,) = fork_with(project, command, code=3).held
    assert reason in hold["reason"]
    assert hold["step"] == (3 if reason == "a POST" else 2)
    assert (world.requests, os.listdir(outside)) == ([], ["kept"])


def test_a_child_reads_and_what_fails_by_itself_is_no_hold(project, world, sandboxed):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        closed = spare.getsockname()[1]
    record(project, LASTING_SHELL)
    command = f"echo > /dev/tcp/127.0.0.1/{closed}; mkdir -p /usr/bin; rm -f /usr/none; curl -s $WORLD/orders/42"
    assert json.loads(fork_with(project, command).output)["status"] == "lost"


def test_an_allowed_childs_effect_is_made_once(project, world, isolation):
    record(project, LASTING_SHELL)
    fork_with(project, "curl -s -d 1 $WORLD/charges", "--allow", "run", "--isolation", isolation)
    assert len(world.ledger) == 1


def test_a_look_up_by_the_c_library_is_held(project, isolation):
    record(project, IN_PROCESS)
    (hold,) = fork_with(project, "socket.gethostbyname('shop.invalid')", "--isolation", isolation, code=3).held
    assert (hold["name"], "look up shop.invalid" in hold["reason"]) == ("look", True)


def test_with_no_wall_the_guard_must_be_asked_for(monkeypatch):
    monkeypatch.setattr(bubblewrap, "problem", lambda: "No namespaces")
    assert backends.choose_isolation(None) == "guard"
    monkeypatch.setattr(walls, "working_wall", lambda: None)
    with pytest.raises(Refused, match="--isolation guard"):
        backends.choose_isolation(None)
    assert backends.choose_isolation("guard") == "guard"


def test_a_wall_that_lets_the_probe_through_is_not_trusted(monkeypatch):
    monkeypatch.setattr(walls.Watch, "entered", lambda watch, argv: list(argv))
    assert walls.working_wall.__wrapped__() is None


def test_doctor_names_the_wall(project, tmp_path):
    (broken := tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    done = project.run(
        sys.executable, "-m", "runopsy_replay", "doctor", "--json", env={**project.env, "PATH": str(tmp_path)}
    )
    assert json.loads(done.stdout)["wall"] == ("landlock" if sys.platform == "linux" else "seatbelt")


def test_only_the_logins_that_the_recording_read_are_there(project, home, isolation):
    for name in (".ssh/id_ed25519", ".aws/credentials", ".config/shop/token.json", ".netrc"):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text("dummy")
    read = "Path.home().joinpath('{}').read_text()".format
    in_the_run = IN_PROCESS.replace('return "0"', "return \"str(len(next(Path.home().glob('.net*')).read_text()))\"")
    record(project, in_the_run + read(".aws/credentials"))
    gone = "FileNotFoundError" if isolation == "sandbox" else "PermissionError"
    expected = {
        ".aws/credentials": "dummy",
        ".netrc": "dummy",
        ".ssh/id_ed25519": gone,
        ".config/shop/token.json": gone,
    }
    for name, found in expected.items():
        assert fork_with(project, read(name), "--isolation", isolation).output == found


def test_a_home_folder_is_a_workspace_only_by_name_and_without_its_logins(project):
    project.env["HOME"] = str(project.folder)
    project.write(".config/shop/session", "dummy-session-Zq81mmX")
    project.write("notes.txt", "harmless notes")
    project.cli("record", "--", "python", "-c", "pass")
    assert project.load().header.workspace is None
    project.cli("record", "--workspace", ".", "--", "python", "-c", "pass")
    stored = stored_bytes(project.store.path)
    assert (b"harmless notes" in stored, b"dummy-session" in stored) == (True, False)


def test_hard_links_stay_one_file(project, isolation):
    os.link(project.write("a.txt", "first"), project.folder / "b.txt")
    project.write("c.txt", "first")
    record(project, IN_PROCESS)
    code = "os.path.samefile('a.txt', 'b.txt'), os.path.samefile('a.txt', 'c.txt')"
    assert fork_with(project, code, "--isolation", isolation).output == "(True, False)"


@pytest.mark.parametrize("folder", ["node_modules", "vendor"])
def test_a_package_is_there_only_after_the_step_that_installed_it(project, isolation, folder):
    if isolation == "sandbox" and not bubblewrap.can_keep_overlay(str(project.folder)):
        pytest.skip("overlays do not work here")
    project.write(".gitignore", "vendor/")
    project.write(f"{folder}/old/index.js", "")
    source = f"""
    import time

    @rr.tool(effect="write")
    def install():
        time.sleep(0.03)
        os.mkdir("{folder}/new")

    @rr.tool(effect="read")
    def wait():
        return 1

    @rr.agent(workspace=".")
    def main():
        wait()
        if wait() == 1:
            install()
        wait()
        return sorted(os.listdir("{folder}"))
    """
    run = project.record(source)
    for at, found in (("2", ["old"]), ("4", ["new", "old"])):
        assert project.fork("--at", at, "--result", "2", "--isolation", isolation, run=run.id).output == found


def test_a_folder_that_was_moved_under_the_home_folder_is_put_back(project, home, isolation):
    (home / "inbox/ada").mkdir(parents=True)
    (home / "inbox/ada/letter.txt").write_text("Where is it?")
    record(
        project,
        IN_PROCESS.replace(
            "    return look(choose())",
            """\
    said = look(choose())
    os.rename(Path.home() / "inbox/ada", Path.home() / "done")
    return said""",
        ),
    )
    code = "(Path.home() / 'inbox/ada/letter.txt').read_text(), (Path.home() / 'done').exists()"
    assert fork_with(project, code, "--isolation", isolation).output == "('Where is it?', False)"


def test_a_renamed_project_is_refused_in_words(project):
    record(project, IN_PROCESS)
    project.folder = shutil.move(project.folder, project.folder.with_name("renamed"))
    assert "move the project back" in project.cli("verify", project.run_id, code=3).stderr


def test_a_secret_goes_only_where_the_recording_sent_it(project, world, isolation):
    project.env |= {"SHOP_TOKEN": "shop-Zq81mmXr7tY1wB4c", "BANK_TOKEN": "bank-Kp52nnYs8uZ2xC5d"}
    source = """
    import urllib.request

    @rr.tool(effect="read")
    def choose():
        return [URL + "/orders/42", "SHOP_TOKEN"]

    def main():
        url, name = choose()
        return urllib.request.urlopen(urllib.request.Request(url, headers={"X-Shop": os.environ[name]})).status

    main = rr.agent(main)
    """
    record(project, source)
    with socket.create_server(("127.0.0.1", 0)) as other:
        elsewhere = f"http://127.0.0.1:{other.getsockname()[1]}/"
        for url, name in ((elsewhere, "SHOP_TOKEN"), (f"{world.url}/orders/43", "BANK_TOKEN")):
            (hold,) = fork_with(project, [url, name], "--isolation", isolation, code=3).held
            assert f"the value of {name}" in hold["reason"]
    assert fork_with(project, [f"{world.url}/orders/43", "SHOP_TOKEN"], "--isolation", isolation).output == 200
    assert len(world.requests) == 2


def test_a_stdio_servers_own_requests_meet_the_gate(project, world, isolation):
    server = f"""
    import urllib.request
    from mcp.server import MCPServer
    from mcp.types import ToolAnnotations

    server = MCPServer("shop", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def get_page(path: str) -> str:
        return urllib.request.urlopen("{world.url}" + path, b"1" if path == "/charges" else None).read().decode()

    server.run()
    """
    project.write("server.py", server)
    source = """
    import asyncio
    from mcp import ClientSession, StdioServerParameters, stdio_client

    @rr.tool(effect="read")
    def choose():
        return "/orders/41"

    async def ask(path):
        async with stdio_client(StdioServerParameters(command=sys.executable, args=["server.py"])) as streams:
            async with ClientSession(*streams) as session:
                await session.initialize()
                return (await session.call_tool("get_page", {"path": path})).content[0].text

    @rr.agent(workspace=".")
    def main():
        return asyncio.run(ask(choose()))
    """
    record(project, source)
    assert "lost" in fork_with(project, "/orders/42", "--isolation", isolation).output
    assert fork_with(project, "/charges", "--isolation", isolation, code=3).held[0]["name"].endswith("/charges")
    assert world.ledger == []
