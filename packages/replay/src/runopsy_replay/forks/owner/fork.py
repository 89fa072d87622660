"""Runs one replay in a child process. Forks, verifications and everything built on them come through here."""

import contextlib
import functools
import json
import os
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING

from runopsy_adapter import calls
from runopsy_adapter.recording.beginning import ignore_patterns
from runopsy_adapter.recording.workspace import WorkspaceTracker
from runopsy_core import disk
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.restore import first_state
from runopsy_core.files.scratch import make_scratch
from runopsy_core.files.snapshots import Scanner, write_delta
from runopsy_core.gc_pause import gc_paused
from runopsy_core.processes.running import Ended, run_process
from runopsy_core.run.records import Event, Stop, rebuilt_from
from runopsy_core.settings import Settings, load_settings
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_replay.forks.owner import mcp_service
from runopsy_replay.forks.owner.connections import connect_allowed
from runopsy_replay.forks.owner.desk import Desk, Service, Services
from runopsy_replay.forks.owner.launch import Launch, entry_of, plan_launch
from runopsy_replay.forks.owner.outcome import PROGRAM, late_stop, never_started
from runopsy_replay.forks.owner.patience import Patience
from runopsy_replay.forks.owner.refusals import Refusals
from runopsy_replay.forks.protocol import ChildConfig, Environment, ScratchDatabases
from runopsy_replay.isolation.backends import BACKENDS
from runopsy_replay.isolation.covers import uncover
from runopsy_replay.isolation.imported_session import take_rebuilt_files
from runopsy_replay.isolation.inner_network import InnerNetwork, relay_addresses
from runopsy_replay.isolation.survey import live_function
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy
from runopsy_replay.replaying.file_tape import FileTape
from runopsy_replay.replaying.imported import take_todays_files, with_todays_program
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.replaying.replayer import Asking, Replayer
from runopsy_replay.replaying.session_replayer import replayer_type
from runopsy_replay.routing.carrying import standing_changes
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.steadying import VARIES, Varying

if TYPE_CHECKING:
    from runopsy_replay.forks.owner.child_gateway import ChildGateway
    from runopsy_replay.forks.owner.gateway_fork import GatewayFork

_HALTING_SECONDS, _ACTING_SECONDS = 5, 60
"""How long a stopped fork may go on: to end by itself, and to finish an allowed call."""
Start = Callable[[Launch, "RunOptions", Callable[[], bool]], Ended]


def start_cold(launch: Launch, options: "RunOptions", should_stop: Callable[[], bool]) -> Ended:
    cwd = None if launch.backend.has_mounts else launch.entry["cwd"]
    return run_process(
        launch.command(launch.argv),
        cwd=cwd,
        env=launch.env,
        stdin=launch.input,
        timeout=launch.spec.timeout,
        echo=options.echo,
        capture_errors=options.echo is None,
        should_stop=should_stop,
    )


@dataclass
class RunOptions:
    """How one replay is run; none of it bears on what the replay may do."""

    kind: str = "fork"
    echo: IO[str] | None = None
    """Where the program's standard output goes as it comes. With None, both its streams are silent."""
    ask: Asking | None = None
    keep_workspace: bool = True
    run_id: str | None = None
    header: Event = field(default_factory=dict)
    environment: Environment | None = None
    databases: ScratchDatabases | None = None
    services: Services = field(default_factory=dict)
    start: Start = start_cold


def _sql_service(replayer: Replayer, source: Run, spec: ReplaySpec) -> contextlib.AbstractContextManager[Service]:
    from runopsy_replay.forks.owner import sql_service

    return sql_service.serve(replayer, spec)


class _ChildGateways:
    """Each is made when it is first needed, since that is slow, and most forks start no process."""

    def __init__(self, launch: Launch, replayer: Replayer) -> None:
        self._launch, self._replayer, self._lock = launch, replayer, threading.Lock()
        self._made: dict[bool, ChildGateway] = {}
        self._outside = socket.create_server(("127.0.0.1", 0), backlog=1024)
        if launch.network is None:
            launch.access.addresses.append(f"localhost:{self._outside.getsockname()[1]}")

    def lead(self, environment: Mapping[str, str], *, is_isolated: bool = True) -> dict[str, str]:
        from runopsy_replay.forks.owner.child_gateway import ChildGateway

        network = self._launch.network if is_isolated else None
        with self._lock:
            if (is_inside := network is not None) not in self._made:
                listener = network.listen(("127.0.0.1", 0)) if network else self._outside
                self._made[is_inside] = ChildGateway(self._launch, self._replayer, listener, is_inside=is_inside)
        return self._made[is_inside].leading_here(environment)

    def close(self) -> None:
        for gateway in self._made.values():
            gateway.close()
        self._outside.close()


class PreparedFork:
    """A replay whose run exists and whose workspace is restored. Nothing of the program has run."""

    def __init__(
        self, source: Run, spec: ReplaySpec, options: RunOptions, scratch: Path, writer: RunWriter, settings: Settings
    ):
        self.source, self.spec, self.options, self.id = source, spec, options, writer.id
        self._scratch, self._writer, self._settings = scratch, writer, settings
        self.copy: WorkspaceCopy | None = None
        files = None
        with gc_paused():
            if (manifest := first_state(source)) is not None:
                home = Path(spec.home or source.header.workspace or "")
                self.copy = WorkspaceCopy(source, manifest, scratch, home, settings)
                files = self._restore(self.copy)
        self.launch = launch = plan_launch(source, spec, self.id, scratch, self.copy)
        self._replayer = replayer_type(source, spec)(writer, source, spec, files, options.ask)
        varying = self._replayer.playhead.prefix.varying = Varying.of(settings)
        if varying.patterns:
            writer.note(VARIES, [pattern.pattern for pattern in varying.patterns])
        self._replayer.serving.relocation = Relocation(source.header.workspace, launch.workspace)
        launch.access.writes_anywhere |= options.ask is not None
        self.opened = contextlib.ExitStack()
        self._door = self._gateway() if source.header.gateway else self._desk()
        self.has_run = False
        self._patience: Patience | None = None
        self._stopped_at: float | None = None

    def _restore(self, copy: WorkspaceCopy) -> FileTape:
        source, writer, has_mounts = self.source, self._writer, BACKENDS[self.spec.isolation].has_mounts
        blobs = Blobs(writer.folder / "objects", *source.blobs.folders)
        if self.spec.todays_code:
            copy.take_todays_code(blobs, with_data=not self.spec.keeps_data)
        copy.build(blobs, mount=has_mounts)
        copy.turn_back(self.spec.at, mount=has_mounts)
        writer.write({"t": "files", "when": "start", "i": 0, "ref": write_delta(blobs, copy.manifest, copy.times)})
        scanner = Scanner(copy.root, None, writer.redactor, skip=self._scratch, ignore=ignore_patterns(self._settings))
        copy.inform(scanner)
        tracker = WorkspaceTracker(scanner, writer, every_step=source.header.checkpoints == "steps")
        return FileTape(source, tracker, blobs, self._scratch / "later", copy.linked if has_mounts else [])

    def _gateway(self) -> "GatewayFork":
        from runopsy_replay.forks.owner.gateway_fork import GatewayFork

        return GatewayFork(self.launch, self._replayer, self.copy, self.options.environment)

    def _desk(self) -> Desk:
        launch, source = self.launch, self.source
        config = ChildConfig(
            scratch=str(self._scratch),
            entry=launch.entry,
            settings=self._settings.data,
            workspace=launch.workspace,
            recorded_workspace=source.header.workspace,
            has_own_network=launch.backend.has_own_network,
            environment=self.options.environment,
            databases=self.options.databases,
        )
        Path(launch.config_path).write_text(json.dumps(config, default=str))
        if launch.entry["kind"] == "live":
            from runopsy_replay.forks.owner.shipping import ship

            (self._scratch / "function").write_bytes(ship(live_function(source)))
        gateways = self.opened.enter_context(contextlib.closing(_ChildGateways(launch, self._replayer)))
        lead_server = functools.partial(gateways.lead, is_isolated=False)
        services: Services = {
            "gateway": lambda source, spec: contextlib.nullcontext(gateways.lead),
            "sql": functools.partial(_sql_service, self._replayer),
            "mcp": functools.partial(mcp_service.serve, launch, self.copy, lead_server),
        }
        return Desk(launch, self._replayer, {**services, **self.options.services})

    def run(self) -> Run:
        """Run the program to its end, and return the new run."""
        self.has_run, ended, network = True, None, self.launch.network
        with calls.unrecorded():
            if self.copy and self.options.keep_workspace:
                self.copy.begin_keeping(self.id)
            try:
                with self._door.serving(), self._watching():
                    if network:
                        network.once_started(functools.partial(self._open_ways_out, network))
                    ended = self.options.start(self.launch, self.options, self._is_over)
            finally:
                with contextlib.suppress(calls.Halt):
                    self._replayer.close()
                self._end(ended)
        return self.source.store.load(self.id)

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        watch, network = self.launch.watch, self.launch.network
        if watch:
            watch.begin(Refusals(self.launch, self._replayer))
            self.opened.callback(watch.close)
        yield
        if network and not (watch and watch.first) and (count := network.refused()):
            # A kernel that lets us watch nothing still counts.
            with contextlib.suppress(calls.Halt):
                reason = f"the sandbox refused {count} attempt(s) to reach the network past the gate"
                self._replayer.hold(None, reason, "escape", PROGRAM)

    def _open_ways_out(self, network: InnerNetwork) -> None:
        rules = self.spec.rules
        for address, target in relay_addresses(rules.allow_hosts).items():
            network.relay(address, functools.partial(connect_allowed, self._replayer, target))
        if rules.allow_paths:
            self._replayer.at_fork_step = functools.partial(uncover, network.process, rules.allow_paths)
        if not isinstance(self._door, Desk):
            self._door.listen(network)

    def _is_over(self) -> bool:
        """Whether the program is to be killed. A Python program is given time to take its `Halt`, and end itself."""
        if not isinstance(self._door, Desk) and self._door.node.has_its_response:
            return True
        if self._replayer.stop is None:
            self._patience = self._patience or Patience(
                self._replayer, self._scratch, speaks=self.options.kind != "sample"
            )
            if why := self._patience.run_out():
                with contextlib.suppress(calls.Halt):
                    self._replayer.halt(why)
            return why is not None
        self._stopped_at = self._stopped_at or time.monotonic()
        grace = _ACTING_SECONDS if self._replayer.is_acting() else _HALTING_SECONDS * isinstance(self._door, Desk)
        return time.monotonic() - self._stopped_at >= grace

    def _end(self, ended: Ended | None) -> None:
        writer, store = self._writer, self.source.store
        fork = store.load(self.id)
        # Only the sandbox ends every process, so elsewhere a child may outlive the fork and go on writing.
        has_children = any(step.kind == "process" and step.source != "reused" for step in fork.steps)
        may_be_in_use = has_children and not self.launch.backend.has_mounts
        if self.copy and self.options.keep_workspace:
            self.copy.keep(store.workspace_folder(self.id), writer.redactor, may_be_in_use=may_be_in_use)
        elif self.copy and not may_be_in_use:
            self.copy.give_back()
        if self.launch.home and (discarded := self.launch.home.discarded()):
            writer.note("discarded", [os.fsencode(path).decode(errors="replace") for path in discarded])
        self._judge(fork, ended)

    def _judge(self, fork: Run, ended: Ended | None) -> None:
        writer, returned = self._writer, fork.notes.get("returned", {})
        is_request, relocation = "request" in self.launch.entry, self._replayer.serving.relocation
        is_command = self.launch.entry["kind"] == "command" and not is_request
        output = (
            relocation.to_recorded(ended.stdout) if ended and is_command else fork.vault.get(returned.get("output"))
        )
        status = ended.status if ended else "interrupted"
        if status != "interrupted" or is_request:  # A server is killed once it has answered.
            status = returned.get("status", status)
        stop = fork.stop
        if stop is None and ended and not (self._door.has_attached or status == "interrupted"):
            stop = self._note(never_started(ended))
        elif stop is None and (stop := late_stop(self.source, self._replayer.spec, fork, ended, status, output)):
            stop = self._note(stop)
        exit_code = ended.exit_code if ended and is_command else None
        writer.end(stop["status"] if stop else status, output=output, exit_code=exit_code)

    def _note(self, stop: Stop) -> Stop | None:
        """None if the replay may go on after a difference, and so was not stopped by this one."""
        goes_on = stop["status"] == "diverged" and not self.spec.strict
        self._writer.note("divergence" if goes_on else "stop", stop)
        return None if goes_on else stop


@contextlib.contextmanager
def prepare_fork(source: Run, spec: ReplaySpec, options: RunOptions) -> Iterator[PreparedFork]:
    """Create the run and restore its workspace. A fork that is never run leaves nothing behind."""
    if os.environ.get("RUNOPSY_FORK"):
        raise Refused("A fork cannot start another fork; apply the plan outside it.")
    store, entry = source.store, entry_of(source, spec)
    folder = spec.home or source.header.workspace
    if folder and not os.path.isdir(folder) and (spec.todays_code or source.header.gateway):
        raise Refused(
            f"The run was recorded in {folder}, which is gone; move the project back there, or record it again."
        )
    settings = load_settings(spec.home or entry["cwd"])
    source = with_todays_program(source, spec, settings)
    run_id = options.run_id or os.urandom(6).hex()
    scratch = make_scratch(run_id)
    writer = prepared = None
    try:
        with calls.unrecorded():
            writer = store.create_run(
                options.kind,
                settings.redactor(),
                title=source.header.title,
                entry=entry,
                run_id=run_id,
                parent=source.id,
                at=spec.at,
                workspace=source.header.workspace,
                checkpoints=source.header.checkpoints,
                isolation=spec.isolation,
                gateway=source.header.gateway,
                coverage=source.header.coverage,
                **options.header,
            )
            writer.note(
                "rules", spec.rules.model_dump(include={"allow", "live", "confine", "allow_hosts", "allow_paths"})
            )
            if standing := standing_changes(source, spec):
                writer.note("standing", [list(change) for change in standing])
            if source.kind == "import" and (rebuilt := rebuilt_from(entry)):
                take_rebuilt_files(source, rebuilt, writer, settings, scratch / "rebuilt")
            take_todays_files(source, writer, settings)
            prepared = PreparedFork(source, spec, options, scratch, writer, settings)
        yield prepared
    finally:
        with calls.unrecorded():
            if prepared:
                prepared.opened.close()
            if prepared and prepared.launch.network:
                prepared.launch.network.close()
            if writer is not None:
                writer.close()
                if not (prepared and prepared.has_run):
                    disk.remove_tree(writer.folder)
            disk.remove_tree(scratch)


def run_fork(source: Run, spec: ReplaySpec, options: RunOptions) -> Run:
    """Only for a spec that an approved plan covers, or one that lets nothing run live."""
    with prepare_fork(source, spec, options) as prepared:
        return prepared.run()


def raise_if_unusable(fork: Run) -> None:
    if fork.stop and fork.stop.get("cause") == "unusable":
        raise RunopsyError(f"Run {fork.parent} cannot be replayed: {fork.stop['reason']}.")
