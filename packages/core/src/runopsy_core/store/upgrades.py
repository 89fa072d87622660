"""What earlier releases stored, in today's terms. Nothing else compares a run's version.

A replay must describe each call as its recording did, or a stored run would lose its step numbers. So an old run
needs old behaviour as well as old data, and `Sight` names each part of that.
"""

import re
from typing import NamedTuple

from runopsy_core.run.records import Event
from runopsy_core.values.trees import Tree

COVERAGE = 3
"""A header's `coverage`. It grows when recording makes steps of calls that it used to miss."""


class Sight(NamedTuple):
    """What a recording could see."""

    wire_tools: bool = True
    """Tools that only the model's requests show."""
    more_clients: bool = True
    """urllib3, http.client, Redis, asyncpg, psycopg2, aiosqlite, child processes, and tools without a decorator."""
    more_providers: bool = True
    """Bedrock, Ollama and the lesser endpoints, as model calls; a git fetch, as a read."""
    vendor_calls: bool = True
    """A tracing vendor's requests that deliver no traces, as calls; an agent's analytics, as telemetry."""
    library_clock: bool = True
    """The date that an installed package read."""
    all_files: bool = True
    """What was written under the home folder, to an ignored file, or to one that stayed open."""
    upload_digests: bool = True
    """A large upload by its digest, and not whole."""
    inside_tools: bool = True
    """The calls of `more_clients` that a decorated tool made."""
    mcp_requests: bool = True
    """A POST that carries an MCP message, by its tool or method, and without its id."""
    notes_acting_forks: bool = True
    """Which of its forks performed effects."""
    redis_sockets: bool = True
    """The path of a Redis server's unix socket, as its address."""
    gateway_connections: bool = True
    """Behind the gateway: Node's `http`, the Responses API over a WebSocket, and a connection's failure as such."""
    all_tool_calls: bool = True
    """A model's calls of shell, patch, computer and custom tools, and parallel calls that share an index."""
    models_in_urls: bool = True
    """The name of a model that only the URL holds, whatever the API."""
    own_variables: bool = True
    """The variables that the program set, among the arguments of a child that inherits them."""
    secret_use: bool = True
    """Which log-ins the program opened, and which secrets a request carried."""
    more_tracers: bool = True
    """What MLflow's tracer sends, and Langfuse's media, as telemetry."""
    codex_servers: bool = True
    """The requests of the MCP servers that Codex starts."""
    answers: bool = True
    """What a person typed at a prompt, as a step."""


_EARLIER = {
    1: Sight(*[False] * len(Sight._fields)),
    2: Sight(
        answers=False,
        codex_servers=False,
        gateway_connections=False,
        inside_tools=False,
        mcp_requests=False,
        redis_sockets=False,
        notes_acting_forks=False,
        secret_use=False,
        own_variables=False,
        all_tool_calls=False,
        models_in_urls=False,
        more_tracers=False,
    ),
}
_MOVED_TYPES = {
    "runopsy_replay.planning.machine:Machine": "runopsy_replay.planning.host_state:HostState",
    "runopsy_replay.fix.request:Stop": "runopsy_replay.fix.request:StagePaused",
}


def sight_of(coverage: int) -> Sight:
    return _EARLIER.get(coverage, Sight())


def upgrade_notes(notes: dict[str, Tree]) -> None:
    """Coverage 1 kept one standing change of each kind, which held in every conversation."""
    if isinstance(standing := notes.get("standing"), dict):
        notes["standing"] = [[kind, value, None, None] for kind, value in standing.items()]


def upgraded_stage_result(tree: Tree) -> Tree:
    """A result of our own stages names a type of ours, which may have moved since."""
    moved = _MOVED_TYPES.get(str(tree.get("type"))) if isinstance(tree, dict) else None
    return {**tree, "type": moved} if moved else tree


def job_of(header: Event) -> str | None:
    """Coverage 1 kept a fix's job only in its title."""
    if header.get("job") is not None or header.get("kind") != "stages":
        return header.get("job")
    return found[1] if (found := re.match(r"fix (\w{12}) ", str(header.get("title")))) else None


def cause_of_gap(event: Event) -> str | None:
    """Coverage 1 and 2 said only in words that the recorder had failed."""
    has_failed = event["why"].startswith("recording failed (") and "no checkpoint was taken" not in event["why"]
    return event.get("cause") or ("lost_calls" if has_failed else None)
