"""A fork may keep house under the home folder, and the real one stays as it is."""

import shutil
import socket

import pytest

from tests.support.project import stored_bytes

AGENT = """
import sqlite3, subprocess

HOME = Path.home()

@rr.tool(effect="read")
def look(seen):
    return "lost"

@rr.tool(effect="external")
def publish():
    (HOME / "out/report.txt").write_text("done")

def main():
    (HOME / ".config/lib").mkdir(parents=True, exist_ok=True)
    with open(HOME / ".config/lib/session", "a+") as session:
        session.write("turn;")
        session.seek(0)
        turns = session.read()
    (HOME / ".cache/lib").mkdir(parents=True, exist_ok=True)
    # Statements from code with no file count as a library's own, and are no steps.
    library = {"cache": sqlite3.connect(HOME / ".cache/lib/replies.db"), "state": HOME / ".config/lib/state.db"}
    for statement in ("create table if not exists s(a)", "select * from s"):
        exec("import sqlite3; sqlite3.connect(state).execute(statement)", {**library, "statement": statement})
    exec("cache.executescript('pragma journal_mode=wal; create table if not exists t(a); insert into t values (1)')", library)
    rows = eval("cache.execute('select count(*) from t').fetchone()[0]", library)
    status = look([turns, rows, (HOME / "letter.txt").read_text()])
    if status == "edit":
        subprocess.run(["sh", "-c", "echo changed > ~/new.txt"], check=True)
    if status == "publish":
        publish()
"""


@pytest.fixture
def home(project, tmp_path):
    (folder := tmp_path / "home").mkdir()
    (folder / "letter.txt").write_text("Dear all")
    project.env = {name: value for name, value in project.env.items() if not name.startswith("XDG_")}
    project.env["HOME"] = str(folder)
    project.agent(AGENT)
    return folder


@pytest.fixture(params=["sandbox", "sandbox without overlays", "guard"])
def flags(request, project, tmp_path):
    if request.param != "guard":
        request.getfixturevalue("sandboxed")
    if request.param == "sandbox without overlays":
        (older := tmp_path / "bin/bwrap").parent.mkdir()
        older.write_text(f'#!/bin/sh\ncase "$*" in *--overlay-src*) exit 1;; esac\nexec {shutil.which("bwrap")} "$@"\n')
        older.chmod(0o755)
        project.env["PATH"] = f"{older.parent}:{project.env['PATH']}"
    return ("--isolation", request.param.split()[0])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def record(project):
    project.cli("record", "--", "python", "agent.py")
    return project.load().id


def test_a_fork_finds_the_home_folder_as_its_run_did_and_leaves_it_alone(project, home, flags):
    first, second = record(project), record(project)
    assert project.load(second).step(1).args == {"seen": ["turn;turn;", 2, "Dear all"]}
    assert not project.load(first).gaps
    before = contents(home)
    assert project.json("verify", first, *flags)["status"] == "ok"
    plan = project.plan("--at", "1", "--result", '"found"', *flags, run=second)
    assert "home_files" in [caveat["code"] for caveat in plan["caveats"]]
    done = project.apply()
    assert (done["status"], done["discarded"][0]) == ("ok", "~/.config/lib/session")
    assert contents(home) == before


def test_a_write_to_a_persons_file_is_not_passed_off_as_done(project, home, sandboxed):
    (home / "out").mkdir()
    run = record(project)
    project.plan("--at", "1", "--result", '"edit"', run=run)
    shown = project.cli("apply", project.folder.parent / "plan.json", "--yes")
    assert "thrown away: ~/new.txt" in shown.stdout + shown.stderr
    publishing = ("--at", "1", "--result", '"publish"', "--allow", "publish")
    held = project.fork(*publishing, run=run, code=None)
    assert held.status == "held" and "--allow-path" in held.stop["reason"]
    assert sorted(path.name for path in home.rglob("*.txt")) == ["letter.txt"]
    project.fork(*publishing, "--allow-path", home / "out", run=run)
    assert (home / "out/report.txt").read_text() == "done"


def test_a_login_that_the_run_rewrote_is_not_copied(project, home):
    (home / ".lib").mkdir()
    (home / ".lib/auth.json").write_text("plum-orchard")
    project.edit("agent.py", "def main():", 'def main():\n    (HOME / ".lib/auth.json").write_text("new")')
    record(project)
    assert b"plum-orchard" not in stored_bytes(project.store.path)
    assert "today's ~/.lib/auth.json" in project.caveats("--at", "1", "--result", "1")["home_files"]


def test_a_socket_under_the_home_folder_stays_out_of_reach(project, home, flags):
    project.edit(
        "agent.py",
        '    if status == "edit":',
        """    if status == "call":
        import ctypes, socket
        line, address = socket.socket(socket.AF_UNIX), b"\\1\\0" + bytes(HOME / "s")
        if os.environ["IN_C"]:
            ctypes.CDLL(None).connect(line.fileno(), address, len(address))
        else:
            line.connect(str(HOME / "s"))
    if status == "edit":""",
    )
    project.env["IN_C"] = "1" if "sandbox" in flags else ""
    record(project)
    with socket.create_server(str(home / "s"), family=socket.AF_UNIX) as server:
        fork = project.fork("--at", "1", "--result", '"call"', *flags, code=None)
        assert fork.status == "held"
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
