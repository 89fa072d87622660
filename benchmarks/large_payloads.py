"""What a 50 MB result, and a streamed 400 MB upload, add to the memory of each command.

Run from the repository, on Linux: `python -m benchmarks.large_payloads [text|rows|download|upload ...]`.
Each command runs twice, on a tiny payload and on the large one. The figure is how far its largest process grew.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.project import Project
from tests.support.world import World

RESULT_MB, UPLOAD_MB = 50, 400
RESULT = """
@rr.tool(effect="read")
def get_table():
    return READ

@rr.tool(effect="read")
def get_count():
    return 1

@rr.agent
def main():
    return len(get_table()) + get_count()
"""
READS = {
    "text": "Path('../table').read_text()",
    "rows": "[line.strip() for line in open('../table')]",
    "download": "__import__('requests').get(URL + '/table').text",
}
UPLOAD = """
import asyncio, urllib.request
import aiohttp, httpx, requests

async def with_aiohttp(file):
    async with aiohttp.ClientSession() as session:
        await (await session.put(URL + "/upload", data=file)).read()

def main():
    headers = {"Content-Length": str(os.path.getsize("../upload"))}
    requests.put(URL + "/upload", data=open("../upload", "rb"))
    httpx.put(URL + "/upload", content=open("../upload", "rb"))
    urllib.request.urlopen(urllib.request.Request(URL + "/upload", open("../upload", "rb"), headers)).read()
    asyncio.run(with_aiohttp(open("../upload", "rb")))
"""
RECORD = "record -- python agent.py"


def peak_below(process):
    """The highest peak, in kB, of a process or its descendants. A sandbox hides them from `wait4`."""
    peaks = [0]
    with contextlib.suppress(OSError):
        peaks += map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()))
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            peaks += map(peak_below, children.read_text().split())
    return max(peaks)


def measure(project, line, run):
    """Peak megabytes, and seconds."""
    argv = [sys.executable, "-m", "runopsy_replay", *line.replace("RUN", run).split()]
    began, peak = time.perf_counter(), 0
    with tempfile.TemporaryFile() as said:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": said}
        process = subprocess.Popen(argv, cwd=project.folder, env=project.env, **quiet)
        while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
            peak = max(peak, peak_below(process.pid))
            time.sleep(0.02)
        said.seek(0)
        assert ended[1] == 0, f"{line}: {said.read().decode()}"
    return max(peak, ended[2].ru_maxrss) * 1024 / 1e6, time.perf_counter() - began


def measure_all(project, lines):
    found = {RECORD: measure(project, RECORD, "")}
    run = project.json("runs")[0]["id"]
    return found | {line: measure(project, line, run) for line in lines}


def send_file(handler, path):
    handler.send_response(200)
    handler.send_header("Content-Type", "text/plain; charset=utf-8")
    handler.send_header("Content-Length", str(path.stat().st_size))
    handler.end_headers()
    with path.open("rb") as file:
        shutil.copyfileobj(file, handler.wfile)


def with_result(project, shape, megabytes):
    with open(project.folder.parent / "table", "w") as table:
        for number in range(max(1, megabytes * 20_000)):
            table.write(f"row {number:06} of table 1: some ordinary text here ok\n")
    project.world.routes["/table"] = lambda handler: send_file(handler, project.folder.parent / "table")
    project.agent(RESULT.replace("READ", READS[shape]))
    lines = [
        "show RUN",
        "show RUN --json",
        "show RUN --at 1",
        f"plan RUN --at {3 if shape == 'download' else 2} --result 2 -o ../plan.json",
    ]
    lines += ["apply ../plan.json --yes", "diff last", "verify RUN", "pack RUN -o ../run.repro"]
    lines += ["repro ../run.repro --yes", *(f"export RUN --format {name}" for name in ("otlp", "atif", "messages"))]
    return measure_all(project, lines)


def with_upload(project, shape, megabytes):
    with open(project.folder.parent / "upload", "wb") as upload:
        upload.truncate(megabytes * 10**6 + 1)
    project.agent(UPLOAD)
    return measure_all(project, ["verify RUN"])


class Draining(World):
    """Keeps no body. A child starts with its parent's memory counted, so this process must stay small."""

    def __init__(self):
        super().__init__()

        class Handler(self.RequestHandlerClass):
            def read_body(self):
                left = int(self.headers.get("Content-Length", 0))
                while left:
                    left -= len(self.rfile.read(min(left, 1 << 20)))
                return b""

        self.RequestHandlerClass = Handler


def main(shapes):
    world = Draining()
    for shape in shapes:
        scenario, size = (with_upload, UPLOAD_MB) if shape == "upload" else (with_result, RESULT_MB)
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            tiny = scenario(Project(Path(first, "project"), world), shape, 0)
            large = scenario(Project(Path(second, "project"), world), shape, size)
        print(f"{shape}, {size} MB")
        for line, (peak, seconds) in large.items():
            added = peak - tiny[line][0]
            print(f"  {line:46} adds {added:5.0f} MB, {added / size:5.2f}× its size, in {seconds:5.1f} s", flush=True)
    world.stop()


if __name__ == "__main__":
    main(sys.argv[1:] or ["text", "rows", "download", "upload"])
