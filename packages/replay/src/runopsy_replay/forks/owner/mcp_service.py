"""Starts a stdio MCP server for a fork, once the gate has let a call to it through.

The server runs outside the isolation, which would cut it off from what it serves. So only a server that
the recording started is started, and it sees the fork's workspace in place of the user's.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from runopsy_adapter.frameworks.mcp_servers import StartServer, command_line
from runopsy_core.processes.running import Process, start_process, stop_process
from runopsy_core.run.identity import first_difference
from runopsy_core.store.runs import Run
from runopsy_replay.forks.protocol import ChildConfig, Service
from runopsy_replay.isolation.sandbox import bubblewrap
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.routing.spec import ReplaySpec


@contextlib.contextmanager
def serve(config: ChildConfig, source: Run, spec: ReplaySpec) -> Iterator[Service]:
    steps = (step for run in source.lineage for step in run.steps if step.facts.get("remote") == "stdio")
    recorded = {step.args_tree.get("server") for step in steps if step.name.startswith("mcp:")}
    servers: list[Process] = []

    def start(request: StartServer) -> dict[str, str]:
        scratch, argv = Path(config.scratch), request["argv"]
        line = Relocation(source.header.workspace, config.workspace).to_recorded(command_line(argv[0], argv[1:]))
        if all(first_difference(known, line) for known in recorded):
            return {"refused": f"the recording never started the MCP server `{argv[0]} ...`; record a run that does"}
        folder = tempfile.mkdtemp(prefix="mcp-", dir=scratch)
        pipes = {name: f"{folder}/{name}" for name in ("stdin", "stdout")}
        for pipe in pipes.values():
            os.mkfifo(pipe, 0o600)
        # Opening a pipe waits for its other end, so a shell does that, not we.
        script = 'exec <"$0" >"$1"; cd "$2" && shift 2 && exec "$@"'
        command = [
            *_view(config, scratch / "workspace"),
            "/bin/sh",
            "-c",
            script,
            *pipes.values(),
            request["cwd"],
            *argv,
        ]
        servers.append(start_process(command, env=request["env"]))
        return pipes

    try:
        yield start
    finally:
        for server in servers:
            stop_process(server, grace=2)  # It ends by itself when its input closes.


def _view(config: ChildConfig, copy: Path) -> list[str]:
    """The machine as it is, but with the fork's workspace at the path where the fork sees it."""
    if config.workspace in (None, str(copy)):
        return []
    words = [bubblewrap(), "--dev-bind", "/", "/", "--bind", str(copy), str(config.workspace)]
    for path in config.lent:
        place = copy / path
        # What was too large to copy left an empty place, for the sandbox to mount it on.
        if (place.is_dir() and not any(place.iterdir())) or (place.is_file() and not place.stat().st_size):
            words += ["--ro-bind-try", f"{config.workspace}/{path}", f"{config.workspace}/{path}"]
    return [*words, "--"]
