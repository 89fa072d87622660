"""The public conformance suite, over every adapter's example. Set RUNOPSY_FULL_CONFORMANCE for every check under
both isolations.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

from runopsy_replay.conformance import Conformance
from tests.support import programs
from tests.support.project import REPOSITORY

EXAMPLES = REPOSITORY / "examples/frameworks"
FULL = os.environ.get("RUNOPSY_FULL_CONFORMANCE")
PROGRAMS = [
    "langchain_agent.py",
    "openai_agents_agent.py",
    "pydantic_ai_agent.py",
    "smolagents_agent.py",
    "smolagents_agent.py --code",
    "mcp_agent.py",
    "mcp_agent.py URL",
]


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLES, tmp_path / "project", ignore=shutil.ignore_patterns("__pycache__", ".runopsy"))


@contextlib.contextmanager
def http_server(folder, port, env):
    with subprocess.Popen([sys.executable, "mcp_server.py", str(port)], cwd=folder, env=env) as server:
        try:
            while server.poll() is None:
                with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield
        finally:
            server.kill()


@pytest.mark.timeout(900)
@pytest.mark.parametrize("program", PROGRAMS)
def test_an_unedited_program_conforms(program, folder):
    programs.require_sandbox()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = program.replace("URL", f"http://127.0.0.1:{port}/mcp").split()
    one, other = (["sandbox", "guard"],) * 2 if FULL else (["sandbox"], ["guard"])
    with Conformance([sys.executable, *words], folder) as suite:
        with http_server(folder, port, suite.env) if "URL" in program else contextlib.nullcontext():
            for isolation in one:
                suite.check_changed_result(isolation)
                if FULL or program == "langchain_agent.py":
                    suite.check_retries(isolation)
            for isolation in other:
                suite.check_second_charge(isolation)
        (folder / "mcp_server.py").write_text("raise SystemExit('started')")
        for isolation in other:
            suite.check_verification(isolation)


def test_the_examples_hold_no_line_of_ours():
    assert not [program for program in PROGRAMS if "runopsy" in (EXAMPLES / program.split()[0]).read_text()]


LOOP = """
import json, os, shop
from urllib.request import Request, urlopen

TOOLS = {"lookup_order": shop.get_order, "charge_card": shop.post_charge}
messages = [{"role": "user", "content": shop.TASK}]
while True:
    body = json.dumps({"model": "m", "messages": messages}).encode()
    request = Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, {"Content-Type": "application/json"})
    messages.append(message := json.load(urlopen(request))["choices"][0]["message"])
    if not message.get("tool_calls"):
        break
    for call in message["tool_calls"]:
        name = call["function"]["name"]
        try:
            result = run_tool(name, TOOLS[name], json.loads(call["function"]["arguments"]))
        except Exception as error:
            result = str(error)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
print(message["content"])
"""


def test_the_documented_adapter_conforms(folder):
    page = (REPOSITORY / "docs/frameworks/writing-an-adapter.md").read_text()
    (folder / "agent.py").write_text(page.split("```")[1].removeprefix("python") + LOOP)
    with Conformance([sys.executable, "agent.py"], folder) as suite:
        suite.check_all()


def test_a_program_with_no_adapter_does_not(folder):
    (folder / "agent.py").write_text("run_tool = lambda name, function, arguments: function(**arguments)" + LOOP)
    with Conformance([sys.executable, "agent.py"], folder) as suite, pytest.raises(AssertionError, match="one step"):
        suite.check_all()
