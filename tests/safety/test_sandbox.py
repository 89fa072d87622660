import os
import signal
import ssl
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.programs import require_program
from tests.support.project import SHOP
from tests.support.world import World

SPAWNER = """
import subprocess

@rr.tool(shell="command")
def bash(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True).stdout

@rr.agent(workspace=".")
def main(): return bash("true")
"""


def sleepers(marker):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] * path.read_bytes().startswith(f"sleep\0{marker}".encode())
        except OSError:
            continue
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("ending", ["timeout", signal.SIGINT, signal.SIGKILL])
def test_the_whole_process_tree_ends(project, isolation, ending):
    project.record(SPAWNER)
    marker = f"100.{os.getpid()}"
    detach = "setsid " * (isolation == "sandbox")
    command = f'{{"command": "{detach}sleep {marker} & sleep {marker}"}}'
    project.plan("--at", "1", "--args", command, "--isolation", isolation, *["--timeout", "8"] * (ending == "timeout"))
    argv = [sys.executable, "-m", "runopsy_replay", "apply", "../plan.json", "--yes"]
    with subprocess.Popen(argv, cwd=project.folder, env=project.env, stdin=subprocess.DEVNULL) as apply:
        wait_until(lambda: len(sleepers(marker)) == 2)
        if ending != "timeout":
            apply.send_signal(ending)
    wait_until(lambda: not sleepers(marker))
    wait_until(lambda: project.load().status == "interrupted")


def test_without_bubblewrap_the_plan_says_so_and_a_sandbox_plan_is_refused(project, sandboxed):
    project.record(SHOP)
    assert project.plan("--at", "1")["isolation"] == "sandbox"
    project.env["PATH"] = os.path.dirname(sys.executable)
    assert "never runs under less" in project.cli("apply", "../plan.json", "--yes", code=3).stderr
    assert "apt install bubblewrap" in project.caveats("--at", "1")["weak_isolation"]
    assert project.json("doctor")["isolation"] == "guard"
    assert project.apply()["status"] == "ok"


def test_a_child_process_reads_through_the_gateway_or_from_an_allowed_host(project, sandboxed):
    require_program("curl")
    run = project.record(SPAWNER)
    change = ("--at", "1", "--args", f'{{"command": "curl -s {project.world.url}/page"}}')
    assert "/page" in project.fork(*change).output
    assert (
        "/page" in project.fork(*change, "--allow-host", project.world.url.removeprefix("http://"), run=run.id).output
    )


def test_a_command_that_is_more_than_python_needs_the_sandbox(project, sandboxed):
    require_program("curl")
    project.agent(SHOP)
    project.cli("record", "--", "sh", "-c", f"python agent.py; curl -s -d x {project.world.url}/after; true")
    assert "not_executable" in project.caveats("--at", "1", "--isolation", "guard")
    assert project.fork("--at", "1").status == "ok"
    assert len(project.world.ledger) == 2


def test_tls_and_pooled_connections_work_for_calls_that_the_gate_allows(project, isolation, tmp_path):
    pem = tmp_path / "server.pem"
    subject = ("-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost")
    project.run(
        require_program("openssl"),
        "req",
        "-x509",
        "-newkey",
        "rsa:2048",
        "-nodes",
        "-keyout",
        pem,
        "-out",
        pem,
        *subject,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    secure = World(context)
    project.env |= {
        "SECURE": f"https://localhost:{secure.server_port}",
        "SSL_CERT_FILE": str(pem),
        "REQUESTS_CA_BUNDLE": str(pem),
    }
    source = """
        import asyncio, httpx, requests

        @rr.agent
        async def main():
            url = os.environ["SECURE"]
            async with httpx.AsyncClient() as client:
                codes = [(await client.get(url)).status_code for _ in range(2)]
            with httpx.Client() as client, requests.Session() as session:
                return codes + [each.get(url).status_code for each in (client, client, session, session)]
    """
    project.record(source, call="asyncio.run(main())")
    assert project.fork("--at", "1", "--live", "GET *", "--isolation", isolation).output == [200] * 6
    assert len(secure.requests) == 12
    secure.stop()
