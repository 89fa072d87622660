"""Starts a stdio MCP server for a fork, once the gate has let a call to it through.

The server runs outside the isolation, which would cut it off from what it serves. So only a server that
the recording started is started, and it sees the fork's workspace in place of the user's. Its HTTP requests
go through the gateway.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping

from runopsy_adapter.frameworks.mcp_servers import StartServer, command_line
from runopsy_core.processes.running import Process, start_process, stop_process
from runopsy_core.run.identity import first_difference
from runopsy_core.store.runs import Run
from runopsy_replay.forks.owner.desk import Service
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.forks.protocol import NOTES
from runopsy_replay.isolation.bubblewrap import view_command
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.routing.spec import ReplaySpec


@contextlib.contextmanager
def serve(
    launch: Launch,
    copy: WorkspaceCopy | None,
    lead: Callable[[Mapping[str, str]], dict[str, str]],
    source: Run,
    spec: ReplaySpec,
) -> Iterator[Service]:
    """`lead` gives the environment that leads a server to the gateway."""
    steps = (step for run in source.lineage for step in run.steps if step.facts.get("remote") == "stdio")
    recorded = {step.args_tree.get("server") for step in steps if step.name.startswith("mcp:")}
    servers: list[Process] = []

    def start(request: StartServer) -> dict[str, str]:
        scratch, argv = launch.scratch, request["argv"]
        line = Relocation(source.header.workspace, launch.workspace).to_recorded(command_line(argv[0], argv[1:]))
        if all(first_difference(known, line) for known in recorded):
            return {"refused": f"the recording never started the MCP server `{argv[0]} ...`; record a run that does"}
        folder = tempfile.mkdtemp(prefix="mcp-", dir=scratch)
        pipes = {name: f"{folder}/{name}" for name in ("stdin", "stdout")}
        # The fork opens each pipe by a second name, in a folder that it may write. Ours stays out of its reach.
        theirs = {name: f"{scratch}/{NOTES}/{os.path.basename(folder)}-{name}" for name in pipes}
        for name, pipe in pipes.items():
            os.mkfifo(pipe, 0o600)
            os.link(pipe, theirs[name])
        # Opening a pipe waits for its other end, so a shell does that, not we.
        script = 'exec <"$0" >"$1"; cd "$2" && shift 2 && exec "$@"'
        command = ["/bin/sh", "-c", script, *pipes.values(), request["cwd"], *argv]
        if copy and launch.workspace and launch.workspace != str(copy.root):
            command = view_command(
                command, copy.root, launch.workspace, [f"{launch.workspace}/{it}" for it in copy.linked]
            )
        servers.append(start_process(command, env=lead(request["env"])))
        return theirs

    try:
        yield start
    finally:
        for server in servers:
            stop_process(server, grace=2)  # It ends by itself when its input closes.
