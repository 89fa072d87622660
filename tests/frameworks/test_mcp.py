import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runopsy_adapter.frameworks import mcp as mcp_results
from tests.frameworks.steps import named, record
from tests.frameworks.test_conformance import http_server

SERVER = """
import os, sys
from pathlib import Path
from mcp.server import MCPServer
from mcp.types import ToolAnnotations as Hints

server = MCPServer("shop", log_level="CRITICAL")
with open(os.environ["LOG"], "a") as log:
    log.write("start ")

@server.tool(annotations=Hints(read_only_hint=True))
def frobnicate(text: str) -> str:
    return text.upper()

@server.tool()
def write_note(text: str) -> str:
    Path("note.txt").write_text(text)
    with open(os.environ["LOG"], "a") as log:
        log.write(f"{text} ")
    return "noted"

@server.tool(annotations=Hints(destructive_hint=True))
def get_rid() -> str:
    return "gone"

server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
"""
CLIENT = """
import asyncio
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from runopsy_adapter.frameworks.mcp import middleware

async def amain():
    local = StdioServerParameters(command=sys.executable, args=["server.py"], env=dict(os.environ))
    transport = streamable_http_client(sys.argv[1]) if sys.argv[1:] else stdio_client(local)
    async with transport as streams, ClientSession(*streams, middleware=[middleware({"get_rid": "read"})]) as session:
        await session.initialize()
        said = (await session.call_tool("frobnicate", {"text": "a"})).structured_content["result"]
        await session.call_tool("write_note", {"text": said})
        await session.call_tool("get_rid")

def main():
    asyncio.run(amain())
"""


@pytest.fixture
def log(project, tmp_path):
    project.write("server.py", SERVER)
    project.env["LOG"] = str(tmp_path / "log")
    return tmp_path / "log"


def actions(plan):
    return {step["name"]: step["action"] for step in plan["steps"] if not step["name"].startswith("mcp:")}


def test_a_stdio_server_is_started_only_for_calls_that_the_gate_lets_through(project, log, sandboxed):
    run = record(project, CLIENT)
    step = named(run, "frobnicate")
    assert (step.result, step.facts.get("server"), step.facts.get("annotations")) == (
        "A",
        "shop",
        {"readOnlyHint": True},
    )
    assert actions(project.plan("--at", 1)) == {"frobnicate": "ask", "write_note": "ask", "get_rid": "block"}
    project.write("runopsy.toml", '[mcp]\ntrusted = ["shop"]\n')
    assert actions(project.plan("--at", 1)) == {"frobnicate": "reuse", "write_note": "ask", "get_rid": "block"}

    held = project.fork("--at", step.index, "--result", '"B"', "--confine", "write_note", code=3)
    assert (named(held, "write_note").status, log.read_text()) == ("held", "start A ")

    for isolation, letter in (("sandbox", "D"), ("guard", "C")):
        log.write_text("")
        change = ("--at", step.index, "--args", f'{{"text": "{letter.lower()}"}}', "--allow", "write_note")
        fork = project.fork(*change, "--isolation", isolation, run=run.id)
        assert log.read_text() == f"start {letter} "
        assert (project.store.workspace_folder(fork.id) / "note.txt").read_text() == letter
        assert (project.folder / "note.txt").read_text() == "A"

    project.write("other.py", SERVER)
    project.edit("agent.py", "server.py", "other.py")
    fork = project.fork("--at", 1, "--code", run=run.id, code=3)
    assert "never started" in fork.notes["stop"]["reason"]
    assert log.read_text() == "start C "


def test_an_http_server_gets_the_replayed_handshake_before_a_live_call(project, log):
    project.write("mcp_server.py", SERVER)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with http_server(project.folder, port, project.env):
        run = record(project, CLIENT, f"http://127.0.0.1:{port}/mcp")
        fork = project.fork("--at", named(run, "frobnicate").index, "--result", '"B"', "--allow", "write_note")
    assert (log.read_text(), fork.gaps) == ("start A B ", [])


JSON = st.recursive(
    st.none() | st.integers() | st.text(), lambda x: st.lists(x) | st.dictionaries(st.text(), x), max_leaves=4
)


@given(st.text() | JSON.map(str), st.none() | JSON, st.sampled_from([None, {}, {"properties": {"result": {}}}]))
def test_a_recorded_result_rebuilds_its_envelope(text, structured, schema):
    envelope = {"content": [{"type": "text", "text": text}], "isError": False, "resultType": "complete"}
    envelope |= {} if structured is None else {"structuredContent": structured}
    assert mcp_results.wrap(mcp_results.unwrap(envelope, schema), schema) == envelope
