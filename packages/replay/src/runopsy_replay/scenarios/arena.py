"""One attempt's world: its workspace, its services, and the sandboxes of those who act on them."""

import contextlib
import functools
import json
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
from runopsy_replay.isolation.relay import host_and_port, hosts_file, relay, relay_addresses
from runopsy_replay.isolation.sandbox import Sandbox, paths_in
from runopsy_replay.scenarios.definition import Scenario
from runopsy_replay.scenarios.files import write_files
from runopsy_replay.scenarios.inside import Role

WORKSPACE = "/tmp/workspace"
SERVICE_PATIENCE = 30
"""Seconds for every service to listen."""
BARE = {"HOME": "/tmp", "LANG": "C.UTF-8"}
"""The environment of a pack's own code, which never sees the user's keys."""
_INSIDE = [sys.executable, "-P", "-m", "runopsy_replay.scenarios.inside"]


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
        self._services: tuple[threading.Thread, threading.Event] | None = None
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
        order = json.dumps({"role": "ask", "ask": name, "control": "/tmp/runopsy/control"})
        script = self.scratch / "shared/bin" / name
        script.write_text(f"#!/bin/sh\nRUNOPSY_INSIDE={shlex.quote(order)} exec {shlex.join(_INSIDE)}\n")
        script.chmod(0o755)

    def _sandbox(self, env: Mapping[str, str], visible: Sequence[str] = ()) -> Sandbox:
        sandbox = Sandbox(Path(tempfile.mkdtemp(dir=self.scratch)), hidden=self._hidden)
        mounts = (WORKSPACE, "/tmp/runopsy")
        installation = [sys.executable, sys.prefix, *package_folders()]
        sandbox.visible = [path for path in installation if not any(map(Path(path).is_relative_to, mounts))]
        # By its start, which also keeps out the verifier's mount and the scratch folders of other attempts.
        sandbox.visible += [path for path in (*paths_in(env), *visible) if not path.startswith(mounts)]
        sandbox.writable = [(str(self.workspace), WORKSPACE)]
        sandbox.read_only = [(str(self.scratch / "shared"), "/tmp/runopsy")]
        if self._ration:
            sandbox.tight = True
            sandbox.writable.append((tempfile.mkdtemp(dir=self.scratch), "/dev/shm"))
        return sandbox

    def _command(self, sandbox: Sandbox) -> list[str]:
        if self._ration is None:
            return sandbox.command(_INSIDE, WORKSPACE)
        # Set inside the sandbox, where the kernel counts its processes apart from the user's others.
        limits = [f"--nproc={self._ration.processes}", f"--data={self._ration.bytes_per_process}"]
        return sandbox.command(["nice", "prlimit", *limits, "--", *_INSIDE], WORKSPACE)

    def _environment(self, order: Role, base: Mapping[str, str]) -> dict[str, str]:
        path = os.pathsep.join(
            ["/tmp/runopsy/bin", os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)]
        )
        fixed = {
            "PATH": path,
            "PYTHON": sys.executable,
            "TMPDIR": "/tmp",
            "PWD": WORKSPACE,
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        fixed |= {"SERVICE_LOG": "/tmp/runopsy/ports/services.log", "RUNOPSY_INSIDE": json.dumps(order)}
        return {**base, **fixed}

    def start_services(self) -> bool:
        """False if one of them does not come up."""
        ports = self.scratch / "shared/ports"
        if not self.definition.services:
            return True
        disk.remove_tree(ports)
        ports.mkdir()
        services = [service.model_dump() for service in self.definition.services.values()]
        inside = "/tmp/runopsy/ports"
        order: Role = {"role": "services", "services": services, "sockets": inside, "log": f"{inside}/services.log"}
        env = self._environment(order | {"patience": SERVICE_PATIENCE}, BARE)
        sandbox, stop = self._sandbox(env), threading.Event()
        sandbox.writable.append((str(ports), inside))
        options = {"env": env, "should_stop": stop.is_set, "capture_errors": True}
        # A thread of their own, since bubblewrap dies with the thread that started it.
        thread = threading.Thread(target=run_process, args=[self._command(sandbox)], kwargs=options, daemon=True)
        thread.start()
        self._services = thread, stop
        while thread.is_alive() and not (ports / "ready").exists():
            time.sleep(0.02)
        return thread.is_alive()

    def stop_services(self) -> None:
        with self._restarting:
            if self._services:
                thread, stop = self._services
                stop.set()
                thread.join()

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
        relays = {f"127.0.0.1:{s.port}": f"/tmp/runopsy/ports/{s.port}" for s in self.definition.services.values()}
        addresses = relay_addresses(list(hosts))
        with contextlib.ExitStack() as stack:
            for number, (address, target) in enumerate(addresses.items()):
                listener = stack.enter_context(_listening(self.scratch / f"shared/host{number}"))
                relay(listener, functools.partial(socket.create_connection, host_and_port(target), 60))
                relays[address] = f"/tmp/runopsy/host{number}"
            environment = self._environment({"role": "play", "argv": list(argv), "relays": relays}, env)
            sandbox = self._sandbox(environment, visible)
            sandbox.read_only += [*read_only, *hosts_file(addresses, self.scratch)]
            sandbox.writable += writable
            sandbox.low_ports = any(host_and_port(address)[1] < 1024 for address in addresses)
            return run_process(self._command(sandbox), env=environment, **process)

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
def _listening(path: Path) -> Iterator[socket.socket]:
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        try:
            yield listener
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            path.unlink()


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
