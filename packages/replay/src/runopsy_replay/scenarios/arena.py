"""One attempt's world: its workspace, its services, and the sandboxes of those who act on them.

The services have a sandbox to themselves, so a player can neither replace nor outlive them.
"""

import contextlib
import functools
import os
import shlex
import socket
import socketserver
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from runopsy_adapter.boot import package_folders
from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.processes.running import Ended, run_process
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access, paths_in
from runopsy_replay.isolation.inner_network import InnerNetwork, host_and_port, hosts_file, relay_addresses
from runopsy_replay.scenarios.definition import Scenario
from runopsy_replay.scenarios.files import write_files

WORKSPACE = "/tmp/workspace"
SERVICE_PATIENCE = 30
"""Seconds for every service to listen."""
BARE = {"HOME": "/tmp", "LANG": "C.UTF-8"}
"""The environment of a pack's own code, which never sees the user's keys."""
_ASK = (
    "import socket, sys; line = socket.socket(socket.AF_UNIX); line.connect('/tmp/runopsy/control'); "
    "line.sendall(sys.argv[1].encode() + b'\\n'); print(line.makefile().read())"
)
"""The program behind `restart-services`, `hint` and `clock`."""
_SERVICE_LOG = "/tmp/runopsy/ports/services.log"


class Ration(NamedTuple):
    """What the kernel allows in each sandbox of a hosted drill."""

    processes: int
    bytes_per_process: int


class Arena:
    def __init__(self, scenario: Scenario, scratch: Path, hidden: Sequence[str], ration: Ration | None) -> None:
        self.definition = scenario.definition
        self.scratch, self.workspace = scratch, scratch / "scenario/workspace"
        self._commands: dict[str, Callable[[], str]] = {}
        self._hidden, self._ration = list(hidden), ration
        self._services: tuple[threading.Thread, threading.Event, InnerNetwork] | None = None
        self._restarting = threading.RLock()
        write_files(scenario.files, scratch / "scenario")
        for name in ("scenario/workspace", "scenario/verifier", "scenario/solution", "shared/ports", "shared/bin"):
            (scratch / name).mkdir(parents=True, exist_ok=True)
        if any((scratch / "scenario" / name).is_symlink() for name in ("workspace", "verifier", "solution")):
            raise RunopsyError(f"The workspace, verifier and solution of {scenario.name} must be folders, not links.")
        self.offer("restart-services", self._restart_for_player)

    def offer(self, name: str, answer: Callable[[], str]) -> None:
        """Give players a command that this process answers."""
        self._commands[name] = answer
        script = self.scratch / "shared/bin" / name
        script.write_text(f"#!/bin/sh\nexec {shlex.join([sys.executable, '-ISc', _ASK, name])}\n")
        script.chmod(0o755)

    def _access(self, env: Mapping[str, str], visible: Sequence[str] = ()) -> Access:
        access = Access(Path(tempfile.mkdtemp(dir=self.scratch)), hidden=self._hidden)
        access.visible = [*package_folders(), *paths_in(env), *visible]
        access.writable = [(str(self.workspace), WORKSPACE)]
        access.read_only = [(str(self.scratch / "shared"), "/tmp/runopsy")]
        if self._ration:
            access.tight = True
            access.writable.append((tempfile.mkdtemp(dir=self.scratch), "/dev/shm"))
        return access

    def _command(self, access: Access, argv: list[str]) -> list[str]:
        # By a path's start, which also keeps out the verifier's mount and the scratch folders of other attempts.
        access.visible = [path for path in access.visible if not path.startswith((WORKSPACE, "/tmp/runopsy"))]
        if self._ration:
            # Set inside the sandbox, where the kernel counts its processes apart from the user's others.
            limits = [f"--nproc={self._ration.processes}", f"--data={self._ration.bytes_per_process}"]
            argv = ["nice", "prlimit", *limits, "--", *argv]
        return bubblewrap.command(access, argv, WORKSPACE)

    def _environment(self, base: Mapping[str, str]) -> dict[str, str]:
        path = ["/tmp/runopsy/bin", os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
        fixed = {"PATH": os.pathsep.join(path), "PYTHON": sys.executable, "TMPDIR": "/tmp", "PWD": WORKSPACE}
        return {**base, **fixed, "PYTHONDONTWRITEBYTECODE": "1", "SERVICE_LOG": _SERVICE_LOG}

    def start_services(self) -> bool:
        """False if one of them does not come up."""
        services, logs = self.definition.services.values(), self.scratch / "shared/ports"
        if not services:
            return True
        disk.remove_tree(logs)
        logs.mkdir()
        env = self._environment(BARE)
        access, stop = self._access(env), threading.Event()
        access.writable.append((str(logs), os.path.dirname(_SERVICE_LOG)))
        network = InnerNetwork(access)
        network.once_started(lambda: None)
        script = 'for it; do /bin/sh -c "$it" >>"$SERVICE_LOG" 2>&1 & done; while :; do sleep 3600; done'
        argv = network.entered(["/bin/sh", "-c", script, "services", *(service.command for service in services)])
        options = {"env": env, "should_stop": stop.is_set, "capture_errors": True}
        # A thread of their own, since bubblewrap dies with the thread that started it.
        thread = threading.Thread(target=run_process, args=[self._command(access, argv)], kwargs=options, daemon=True)
        thread.start()
        self._services, deadline = (thread, stop, network), time.monotonic() + SERVICE_PATIENCE
        for service in services:
            while not (connection := network.own_server("127.0.0.1", service.port)):
                if time.monotonic() > deadline or not thread.is_alive():
                    return False
                time.sleep(0.02)
            connection.close()
        return True

    def _connect_to_service(self, port: int) -> socket.socket:
        if not (connection := self._services and self._services[2].own_server("127.0.0.1", port)):
            raise ConnectionRefusedError
        return connection

    def stop_services(self) -> None:
        with self._restarting:
            if self._services:
                thread, stop, network = self._services
                stop.set()
                thread.join()
                network.close()

    def restart_services(self) -> bool:
        with self._restarting:
            self.stop_services()
            return self.start_services()

    def _restart_for_player(self) -> str:
        return "Restarted." if self.restart_services() else "A service did not come up; see $SERVICE_LOG."

    def script(self, command: str, private: str | None = None) -> Ended:
        """Run one of the scenario's own commands. `private` is the folder that only it may see."""
        env = {private.upper(): f"/tmp/runopsy-{private}"} if private else {}
        mounts = [(str(self.scratch / "scenario" / private), env[private.upper()])] if private else []
        base = {**BARE, **env}
        return self.play(
            ["/bin/sh", "-ec", command],
            base,
            read_only=mounts,
            timeout=max(60, self.definition.time_limit),
            capture_errors=True,
        )

    def play(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        *,
        hosts: Sequence[str] = (),
        visible: Sequence[str] = (),
        read_only: Sequence[tuple[str, str]] = (),
        writable: Sequence[tuple[str, str]] = (),
        **process: Any,
    ) -> Ended:
        """Run a command in the workspace, with the services and `hosts` in reach and nothing else."""
        addresses, environment = relay_addresses(list(hosts)), self._environment(env)
        access = self._access(environment, visible)
        access.read_only += [*read_only, *hosts_file(addresses, self.scratch)]
        access.writable += writable

        def open_ways_out() -> None:
            for service in self.definition.services.values():
                network.relay(f"127.0.0.1:{service.port}", functools.partial(self._connect_to_service, service.port))
            for address, target in addresses.items():
                network.relay(address, functools.partial(socket.create_connection, host_and_port(target), 60))

        with contextlib.closing(InnerNetwork(access)) as network:
            network.once_started(open_ways_out)
            return run_process(self._command(access, network.entered(argv)), env=environment, **process)

    @contextlib.contextmanager
    def answering(self) -> Iterator[None]:
        commands, control = self._commands, self.scratch / "shared/control"

        class Request(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                if command := commands.get(self.rfile.readline(100).decode(errors="replace").strip()):
                    self.wfile.write(command().encode())

        with socketserver.ThreadingUnixStreamServer(str(control), Request) as server:
            server.daemon_threads = True
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()

    def verify(self) -> tuple[bool, str]:
        """Whether the work holds, now and after the services restart; and what the verifier said if not."""
        moments = ["", "after the services restarted: "] if self.definition.services else [""]
        for moment in moments:
            if moment and not self.restart_services():
                return False, f"{moment}a service did not come up"
            if (ended := self.script(self.definition.verify, "verifier")).exit_code:
                return False, moment + last_words(ended)
        return True, ""


def last_words(ended: Ended) -> str:
    lines = (ended.stderr.strip() or ended.stdout.strip()).splitlines()
    return "it ran out of time" if ended.timed_out else lines[-1][:300] if lines else f"exit {ended.exit_code}"


@contextlib.contextmanager
def open_arena(
    scenario: Scenario, variant: str, hidden: Sequence[str] = (), ration: Ration | None = None
) -> Iterator[Arena]:
    """The scenario with the variant's fault in place and its services up."""
    with scratch_folder("scenario") as scratch, contextlib.ExitStack() as stack:
        arena = Arena(scenario, scratch, hidden, ration)
        stack.callback(arena.stop_services)
        stack.enter_context(arena.answering())
        command = "\n".join(filter(None, (scenario.definition.setup, scenario.definition.variants[variant].fault)))
        if command and (ended := arena.script(command)).exit_code:
            raise RunopsyError(f"The set-up of {scenario.name} ({variant}) failed: {last_words(ended)}.")
        if not arena.start_services():
            log = last_words(arena.script('cat "$SERVICE_LOG"'))
            raise RunopsyError(
                f"A service of {scenario.name} ({variant}) did not listen in {SERVICE_PATIENCE} s: {log}."
            )
        yield arena
