"""Agents that nobody edited, each on its own library: recorded, verified, forked at a tool's result, and held."""

import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest

from tests.agents.environments import environment, versions
from tests.agents.world import World
from tests.support.project import Project


class Agent(NamedTuple):
    title: str
    packages: str
    command: tuple[str, ...]
    has_adapter: bool = False
    lookup: str = "lookup_order"


def script(title, packages, file, **more):
    return Agent(title, packages, ("python", file), **more)


MINI = ("mini", "-m", "openai/gpt-4o", "-y", "--exit-immediately", "-t", "Order 42 has not arrived. Handle it.")
AGENTS = {
    "openai": script("OpenAI loop", "openai", "openai_loop.py"),
    "litellm": script("LiteLLM loop", "litellm", "litellm_loop.py"),
    "boto3": script("Bedrock Converse loop", "boto3", "boto3_loop.py"),
    "anthropic": script("Anthropic tool runner", "anthropic", "anthropic_runner.py", has_adapter=True),
    "strands": script("Strands", "strands-agents", "strands_agent.py", has_adapter=True),
    "llamaindex": script("LlamaIndex", "llama-index-core", "llamaindex_agent.py", has_adapter=True),
    "adk": script("Google ADK", "google-adk", "adk_agent.py", has_adapter=True),
    "autogen": script("AutoGen", "autogen-agentchat", "autogen_agent.py", has_adapter=True),
    "agno": script("Agno", "agno", "agno_agent.py", has_adapter=True),
    "crewai": script("CrewAI", "crewai", "crewai_agent.py", has_adapter=True),
    "dspy": script("DSPy", "dspy", "dspy_agent.py", has_adapter=True),
    "mini-swe-agent": Agent("mini-swe-agent", "mini-swe-agent", MINI, lookup="bash"),
    "haystack": script("Haystack", "haystack-ai", "haystack_agent.py"),
    "semantic-kernel": script(
        "Semantic Kernel", "semantic-kernel", "semantic_kernel_agent.py", lookup="shop-lookup_order"
    ),
}
"""By the name of the environment."""


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("adapters", ["on", "off"])
@pytest.mark.parametrize("name", AGENTS)
def test_an_unedited_agent_forks_at_a_tools_result(name, adapters, tmp_path, bare_env, cell):
    agent, column = AGENTS[name], f"Adapters {adapters}"
    cell(agent.title, "Version", f"{agent.packages} {versions(name)[agent.packages]}")
    cell(agent.title, column, "**fails**")
    folder = shutil.copytree(Path(__file__).with_name("programs"), tmp_path / "project")
    with World() as world:
        project = Project(folder, SimpleNamespace(url=world.model_url))
        project.env = {**bare_env(environment(name) / "bin"), **world.env}
        # Only the recording is told: a replay has to do as its recording did.
        project.cli("record", "--", *agent.command, env={**project.env, "RUNOPSY_ADAPTERS": adapters})
        run = project.load()
        assert len(world.ledger) == 1 and not run.gaps
        lookup = next(step for step in project.json("show", run.id)["steps"] if step["name"] == agent.lookup)
        assert lookup["seen_by"] == ("function" if agent.has_adapter and adapters == "on" else "wire")
        before, asked = (project.files(), files_in(project.env["HOME"])), len(world.exchanges)

        assert project.json("verify", run.id)["status"] == "ok"
        assert len(world.exchanges) == asked

        at = ("--at", f"{agent.lookup}#1" if agent.lookup == "bash" else agent.lookup)
        delivered = project.fork(*at, "--result", '{"status": "PKG_DELIVERED"}', run=run.id)
        last = world.exchanges[-1].conversation
        assert "PKG_DELIVERED" in last and "PKG_LOST" not in last
        assert (delivered.workspace / "note.txt").read_text() == "order 42 is delivered\n"

        damaged = project.fork(*at, "--result", '{"status": "PKG_DAMAGED"}', run=run.id, code=None)
        assert damaged.status == "held" and "999" in str(damaged.step(damaged.stop["step"]).args)

        assert len(world.ledger) == 1
        assert (project.files(), files_in(project.env["HOME"])) == before
    cell(agent.title, column, f"passes, by `{lookup['seen_by']}`")
