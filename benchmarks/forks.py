"""What a fork costs, each figure in turn with what it is held to: `python -m benchmarks.forks JOB [WORD...]`.

workspace [FILES [ISOLATION]]      a large workspace, beside `git worktree add`
long_prefix [SEAM [CLIENT [TURNS]]]  a fork at the last turn, beside the unrecorded program; SEAM is python or gateway
slow_commands [AGENT]              a late fork of a session whose commands took a minute; AGENT is claude or codex
"""

import contextlib
import http.server
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

from tests.agents import coding
from tests.agents.world import OFFLINE
from tests.support.project import Project
from tests.support.world import World, tool_results

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("BENCH_RUNOPSY_PYTHON", sys.executable)
"""Another release's interpreter, to time that instead."""
RUNOPSY = [PYTHON, "-m", "runopsy_replay"]
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "5"))
EDITOR = """
import pathlib, runopsy_replay as rr

@rr.tool(effect="write")
def edit(text):
    pathlib.Path("note.txt").write_text(text)

edit("recorded")
"""


class Took(NamedTuple):
    wall: float
    processor: float
    """Of the command and of this process, which serves the model. It lacks what runs in a sandbox."""


def processor_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


@contextlib.contextmanager
def scratch_project(**variables):
    """Gives a folder with a HOME of its own, and a function that times a command there."""
    with tempfile.TemporaryDirectory() as top:
        (folder := Path(top, "project")).mkdir()
        (home := Path(top, "home")).mkdir()
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "PYTHONDONTWRITEBYTECODE": "1", **variables}

        def timed(*argv):
            began, spent = time.perf_counter(), processor_seconds()
            done = subprocess.run(list(map(str, argv)), cwd=folder, env=env, input="", capture_output=True, text=True)
            if done.returncode:
                raise RuntimeError(f"{argv} failed:\n{done.stdout[-1000:]}{done.stderr[-2000:]}")
            return Took(time.perf_counter() - began, processor_seconds() - spent)

        yield folder, timed
        timed(*RUNOPSY, "gc")


def medians(rounds):
    """From rows of `Took`, one `Took` for each column."""
    return [Took(*map(statistics.median, zip(*column, strict=True))) for column in zip(*rounds, strict=True)]


def forker(folder, timed, *change):
    """A function that plans a fork of the run just recorded, and times its `apply`."""
    run = next(path.name for path in (folder / ".runopsy/runs").iterdir())

    def fork():
        timed(*RUNOPSY, "plan", run, *change, "-o", "../plan.json")
        return timed(*RUNOPSY, "apply", "../plan.json", "--yes", "--json")

    return fork


def megabytes(folder):
    return int(subprocess.run(["du", "-sk", folder], capture_output=True, check=True).stdout.split()[0]) * 1024 / 1e6


def workspace(files=10_000, isolation="sandbox"):
    """What the files add to `apply` after the first fork, over a fork of one file. Each file has 8 kB."""
    change, rng = ("--at", "1", "--args", '{"text": "forked"}', "--isolation", isolation), random.Random(1)
    with scratch_project() as (folder, timed), scratch_project() as (bare, timed_bare):
        for number in range(int(files)):
            (path := folder / f"src/{number // 100}/{number}.txt").parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{rng.randbytes(40).hex()}\n" * 100)
        for place in (folder, bare):
            (place / "agent.py").write_text(EDITOR)
        git = "git -c user.name=a -c user.email=a@example.com -c gc.auto=0"
        timed("sh", "-c", f"git init -q && git add . && {git} commit -qm first && git gc -q")
        for each in (timed, timed_bare):
            each(*RUNOPSY, "record", "--", PYTHON, "agent.py")
        large, small = forker(folder, timed, *change), forker(bare, timed_bare, *change)
        first, before = large(), megabytes(folder / ".runopsy")

        def worktree():
            took = timed("git", "worktree", "add", "-q", "--detach", "../worktree")
            shutil.move(folder.parent / "worktree", tempfile.mkdtemp(dir=folder.parent))
            timed("git", "worktree", "prune")
            return took

        ours, ours_bare, gits = medians([(large(), small(), worktree()) for _ in range(ROUNDS)])
        return {
            "first": first.wall - ours_bare.wall,
            "added": ours.wall - ours_bare.wall,
            "git": gits.wall,
            "ratio": (ours.wall - ours_bare.wall) / gits.wall,
            "processor_ratio": (ours.processor - ours_bare.processor) / gits.processor,
            "megabytes": (megabytes(folder / ".runopsy") - before) / ROUNDS,
        }


class _AnswersAtOnce(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm, wbufsize = "HTTP/1.1", True, -1

    def do_POST(self):
        turn = len(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"])
        choice = {"index": 0, "message": {"role": "assistant", "content": f"reply{turn} " * 30}}
        body = json.dumps({"id": "1", "object": "chat.completion", "model": "m", "choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *words):
        pass


def long_prefix(seam="python", client="httpx", turns=1000):
    """The whole of `apply` for a fork at the last turn, and the whole of the unrecorded program."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _AnswersAtOnce) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with scratch_project(WORLD=f"http://127.0.0.1:{server.server_port}") as (folder, timed):
            shutil.copy(ROOT / "benchmarks/peers/long_talk.py", folder)
            program = (PYTHON, "long_talk.py", client, turns)
            recording = timed(*RUNOPSY, "record", *["--gateway"] * (seam == "gateway"), "--", *program)
            fork = forker(folder, timed, "--at", turns)
            forked, plain = medians([(fork(), timed(*program)) for _ in range(min(ROUNDS, 3))])
        server.shutdown()
    return {"fork": forked.wall, "program": plain.wall, "ratio": forked.wall / plain.wall, "recording": recording.wall}


def slow_commands(agent="claude"):
    """From the start of `apply` to the first live request, for a fork at the 40th of 40 commands."""
    programs, cli = coding.install(), coding.CLIS[agent]
    if Path("/proc/net/route").read_text().splitlines()[1:]:  # Another's program gets loopback alone.
        shut_in = ("bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent")
        again = (sys.executable, "-m", "benchmarks.forks", "slow_commands", agent)
        return json.loads(subprocess.run([*shut_in, *again], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    world, asked = World(), []

    def brain(request):
        asked.append(time.perf_counter())
        done = len(tool_results(request))
        return [cli.shell(f"sleep 1.5; echo {done} >> log")] if request.get("tools") and done < 40 else "Done."

    world.brain = brain
    with tempfile.TemporaryDirectory() as top:
        project = Project(Path(top, "project"), world)
        project.env = {"PATH": f"{programs}:/usr/bin:/bin", "HOME": tempfile.mkdtemp(dir=top), **OFFLINE}
        cli.set_up(project, world.url)
        project.git("init")
        project.run(*RUNOPSY, "record", "--", *cli.argv)
        run, waits = project.load().id, []
        for _ in range(min(ROUNDS, 3)):
            project.run(*RUNOPSY, "plan", run, "--at", f"{cli.shell_tool}#40", "--result", '"ok"', "-o", "../plan.json")
            asked[:] = [time.perf_counter()]
            project.run(*RUNOPSY, "apply", "../plan.json", "--yes")
            waits.append(asked[1] - asked[0])
    world.stop()
    return {"until_live": statistics.median(waits), "ratio": statistics.median(waits) / 60}


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (workspace, long_prefix, slow_commands)}
    if len(sys.argv) < 2 or sys.argv[1] not in jobs:
        sys.exit(__doc__)
    figures = jobs[sys.argv[1]](*sys.argv[2:])
    print(json.dumps({name: round(figure, 2) for name, figure in figures.items()} | {"load": os.getloadavg()[0]}))
