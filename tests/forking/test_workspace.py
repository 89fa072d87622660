import os
import sqlite3
import sys

SHELL = """
import subprocess

@rr.tool(shell="command")
def bash(command):
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    return f"{done.stdout}{done.stderr}exit {done.returncode}"

@rr.tool(effect="read")
def pause(): ...
"""


def test_a_step_that_creates_overwrites_and_deletes(project):
    project.write("two", "old")
    project.write("three", "old")
    (project.folder / "empty").mkdir()
    (project.folder / "link").symlink_to("two")
    (project.folder / "two").chmod(0o750)
    source = (
        SHELL
        + '@rr.agent(workspace=".")\ndef main():\n    pause()\n    bash("echo 1 >one; echo 2 >two; rm three")\n    pause()'
    )
    run = project.record(source)
    project.write("results.jsonl", "mine")
    project.edit("agent.py", "def pause", "# mine\ndef pause")
    mine = project.files()
    before = project.fork("--at", "2", "--error", "no", code=1).workspace
    assert sorted(os.listdir(before)) == ["agent.py", "empty", "link", "three", "two"]
    assert ((before / "two").read_text(), (before / "two").stat().st_mode & 0o777) == ("old", 0o750)
    assert os.readlink(before / "link") == "two"
    assert project.json("diff", "last")["files"] == {"one": "removed", "three": "added", "two": "changed"}
    after = project.fork("--at", "3", run=run.id).workspace
    assert ((after / "two").read_text(), (after / "three").exists()) == ("2\n", False)
    assert project.files() == mine


def test_ignored_files_are_lent_and_never_written(project, isolation):
    project.write(".gitignore", "data/\n")
    project.write("data/x", "one")
    project.write("data/gone", "one")
    project.write(".env", "COLOUR=blue")
    project.record("""
        @rr.tool(effect="write")
        def tidy(): Path("data/gone").unlink(missing_ok=True)

        @rr.tool(effect="write")
        def use():
            seen = Path("data/x").read_text(), Path(".env").read_text()
            Path("data/x").write_text("fork" if "RUNOPSY_FORK" in os.environ else "two")
            return seen

        @rr.agent(workspace=".")
        def main():
            tidy()
            return use()
    """)
    assert "data" in project.caveats("--at", "1", "--isolation", isolation)["uncaptured_files"]
    fork = project.load(project.apply()["run"])
    assert fork.output == ["two", "COLOUR=blue"]
    assert (project.folder / "data/x").read_text() == "two"
    assert not (fork.workspace / ".env").exists()


def test_nested_repositories_are_kept_and_never_touched(project):
    project.git("init", "-q")
    for name in ("nested", "../library"):
        project.write(f"{name}/file", "content")
        for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
            project.git("-C", name, *words)
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", project.folder.parent / "library")
    project.agent(SHELL + '@rr.agent(workspace=".")\ndef main(): pause()')
    before = project.files()
    abort = "import runopsy_core.store.blobs as b, os, runpy; n = iter(range(9)); put = b.Blobs.put\n"
    abort += "b.Blobs.put = lambda *a: put(*a) if next(n, 0) < 8 else os._exit(1); runpy.run_path('agent.py', None, '__main__')"
    project.run(sys.executable, "-c", abort, code=1)
    assert (project.load().checkpoints, project.files()) == ([], before)
    project.run(sys.executable, "agent.py", env={**project.env, "PATH": ""})
    copy = project.fork("--at", "1").workspace
    assert (copy / "library/file").read_text() == "content"
    assert project.git("-C", copy / "nested", "log", "--format=%s") == "first"
    assert project.files() == before


def test_a_recorded_absolute_path_means_the_copy(project, isolation):
    project.record("""
        @rr.tool(effect="read")
        def where(folder): return os.path.abspath("out.txt")

        @rr.tool(effect="read")
        def text(): return "original"

        @rr.tool(effect="write")
        def save(path, text): Path(path).write_text(text)

        @rr.agent(workspace=".")
        def main(): save(where(os.getcwd()), text())
    """)
    fork = project.fork("--at", "2", "--result", '"fork"', "--isolation", isolation)
    assert ((fork.workspace / "out.txt").read_text(), (project.folder / "out.txt").read_text()) == ("fork", "original")
    assert fork.steps[2].args["path"] == str(project.folder / "out.txt")


def test_an_ignored_database_is_as_it_was_at_the_fork_step(project, isolation):
    project.write(".gitignore", "*.db*\n")
    with sqlite3.connect(project.folder / "memory.db") as database:
        database.executescript("pragma journal_mode=wal; create table notes(text); insert into notes values ('first')")
    database.close()
    project.record("""
        import sqlite3
        database = sqlite3.connect("memory.db", isolation_level=None)
        database.execute("select * from notes").fetchall()

        @rr.tool(effect="write")
        def remember(text): database.execute("insert into notes values (?)", [text])

        @rr.tool(effect="read")
        def word(): return "original"

        @rr.tool(effect="read")
        def recall(): return [text for (text,) in database.execute("select * from notes")]

        @rr.agent(workspace=".")
        def main():
            remember("second")
            remember(word())
            return recall()
    """)
    at = next(step.index for step in project.load().steps if step.name == "word")
    before = project.files()
    assert project.fork("--at", at, "--result", '"fork"', "--isolation", isolation).output == [
        "first",
        "second",
        "fork",
    ]
    assert project.files() == before


def test_a_coding_agent_reruns_its_tests_and_commits_but_cannot_push(project, sandboxed):
    project.write(".gitignore", ".venv/\n__pycache__/\n")
    project.write("calc.py", "def add(a, b): return 0")
    project.write("test_calc.py", "from calc import add\ndef test_add(): assert add(1, 2) == 3")
    project.run(sys.executable, "-m", "venv", "--without-pip", ".venv")
    packages = next((project.folder / ".venv/lib").glob("*/site-packages"))
    (packages / "outer.pth").write_text(next(path for path in sys.path if path.endswith("site-packages")))
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    commands = [
        "echo 'def add(a, b): return a - b' > calc.py",
        ".venv/bin/python -m pytest -q",
        "git -c user.name=A -c user.email=a@example.com commit -qam fix",
        "git push -q origin main",
    ]
    project.world.brain = lambda request: commands[(len(request["messages"]) - 1) // 2]
    project.agent(
        SHELL
        + """
def main():
    messages = [{"role": "user", "content": "Fix it."}]
    for _ in range(4):
        reply = post("/v1/chat/completions", model="m", messages=messages)["choices"][0]["message"]
        messages += [reply, {"role": "user", "content": bash(reply["content"])}]
"""
    )
    project.git("init", "-q", "--bare", "../remote.git")
    for words in (
        ("init", "-q"),
        ("add", "."),
        ("commit", "-qm", "first"),
        ("remote", "add", "origin", "../remote.git"),
        ("gc", "-q"),
    ):
        project.git(*words)
    project.cli("record", "--", "python", "agent.py")
    assert "1 failed" in str(project.world.model_requests[-1])
    pushed, before = project.git("-C", "../remote.git", "rev-parse", "main"), project.files()

    fork = project.fork(
        "--at", "2", "--args", """{"command": "echo 'def add(a, b): return a + b' > calc.py"}""", code=3
    )
    assert "1 passed" in str(project.world.model_requests[-1])
    assert [hold["name"] for hold in fork.held] == ["bash"]
    assert "git push" in fork.held[0]["reason"]
    assert "a + b" in project.git("-C", fork.workspace, "show", "HEAD:calc.py")
    assert project.git("-C", fork.workspace, "log", "--format=%s").split() == ["fix", "first"]
    assert (project.git("-C", "../remote.git", "rev-parse", "main"), project.files()) == (pushed, before)


def test_verify_runs_todays_modules_over_the_recorded_data(project):
    project.write("data.txt", "then")
    project.write("spare.py", "WORD = 'old'")
    project.record(
        SHELL + '@rr.agent(workspace=".")\ndef main():\n    pause()\n    return Path("data.txt").read_text()'
    )
    project.write("data.txt", "now")
    project.write("spare.py", "WORD = ''")
    project.write("fresh.py", "from spare import WORD")
    project.edit("agent.py", "return Path(", "import fresh\n    return fresh.WORD + Path(")
    verdict = project.json("verify", "last", code=2)
    assert (verdict["divergence"], ["data.txt" in part["what"] for part in verdict["not_compared"]]) == (None, [True])
