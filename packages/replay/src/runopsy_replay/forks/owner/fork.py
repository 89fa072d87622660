"""Runs one replay in a child process. Forks, verifications and everything built on them come through here."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from runopsy_adapter import calls
from runopsy_core import disk
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.restore import first_state
from runopsy_core.files.scratch import make_scratch
from runopsy_core.files.snapshots import write_delta
from runopsy_core.processes.running import Ended, run_process
from runopsy_core.run.records import Event, Stop
from runopsy_core.secrets.channel import LearnedSecrets
from runopsy_core.settings import Settings, load_settings
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_replay.forks.owner import mcp_service
from runopsy_replay.forks.owner.broker import Asking, Broker
from runopsy_replay.forks.owner.launch import Launch, entry_of, mount_point, plan_launch
from runopsy_replay.forks.owner.outcome import late_stop
from runopsy_replay.forks.protocol import Environment, ScratchDatabases, Service, Services
from runopsy_replay.isolation.survey import live_function
from runopsy_replay.isolation.workspace_copy import WorkspaceCopy
from runopsy_replay.replaying.relocation import Relocation
from runopsy_replay.routing.carrying import standing_changes
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.wire_results import aimed

Start = Callable[[Launch, "RunOptions", Callable[[], bool]], Ended]


def start_cold(launch: Launch, options: "RunOptions", should_stop: Callable[[], bool]) -> Ended:
    cwd = None if launch.sandbox else launch.cwd
    return run_process(
        launch.command(),
        cwd=cwd,
        env=launch.env,
        stdin=launch.input,
        timeout=launch.config.spec.timeout,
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


def _sql_service(source: Run, spec: ReplaySpec) -> contextlib.AbstractContextManager[Service]:
    from runopsy_replay.forks.owner import sql_service

    return sql_service.serve(source, spec)


class PreparedFork:
    """A replay whose run exists and whose workspace is restored. Nothing of the program has run."""

    def __init__(
        self, source: Run, spec: ReplaySpec, options: RunOptions, scratch: Path, writer: RunWriter, settings: Settings
    ):
        self.source, self.spec, self.options, self.id = source, spec, options, writer.id
        self._scratch, self._writer = scratch, writer
        self.copy: WorkspaceCopy | None = None
        start = None
        if (manifest := first_state(source)) is not None:
            home = Path(spec.home or source.header.workspace or "")
            blobs = Blobs(writer.folder / "objects", *source.blobs.folders)
            self.copy = WorkspaceCopy(source, manifest, scratch, home, settings)
            if spec.todays_code:
                self.copy.take_todays_code(blobs)
            self.copy.build(
                blobs,
                mount=mount_point(source, spec, self.copy) != str(self.copy.root) or spec.isolation == "sandbox",
            )
            start = write_delta(blobs, self.copy.manifest, self.copy.times)
            writer.write({"t": "files", "when": "start", "i": 0, "ref": start})
        self.launch = plan_launch(
            source,
            spec,
            self.id,
            scratch,
            self.copy,
            settings,
            start=start,
            environment=options.environment,
            databases=options.databases,
        )
        self.has_run = False
        self._gateway = None
        if source.header.gateway:
            from runopsy_replay.forks.owner.gateway_fork import GatewayFork

            self._gateway = GatewayFork(source, self.launch, self.copy, writer, settings)
        if self.launch.config.entry["kind"] == "live":
            from runopsy_replay.forks.owner.shipping import ship

            (scratch / "function").write_bytes(ship(live_function(source)))

    def run(self) -> Run:
        """Run the program to its end, and return the new run."""
        self.has_run, ended = True, None
        with calls.unrecorded():
            try:
                with self._gateway.serving(self.options.ask) if self._gateway else self._brokering() as should_stop:
                    ended = self.options.start(self.launch, self.options, should_stop)
            finally:
                self._end(ended)
        return self.source.store.load(self.id)

    @contextlib.contextmanager
    def _brokering(self) -> Iterator[Callable[[], bool]]:
        """For a Python program, which has the replayer in its own process."""
        services: Services = {
            "sql": _sql_service,
            "mcp": functools.partial(mcp_service.serve, self.launch.config),
            **self.options.services,
        }
        broker = Broker(self._scratch / "broker", self.source, self.spec, ask=self.options.ask, services=services)
        with broker.serving(), contextlib.closing(LearnedSecrets(self._scratch)) as learned:
            yield broker.overdue
            learned.teach(self._writer.redactor)

    def _end(self, ended: Ended | None) -> None:
        writer, store = self._writer, self.source.store
        writer.reopen()
        if self.copy and self.options.keep_workspace:
            self.copy.keep(store.workspace_folder(self.id), writer.redactor)
        if self.launch.home and (discarded := self.launch.home.discarded()):
            writer.note("discarded", [os.fsencode(path).decode(errors="replace") for path in discarded])
        self._judge(store.load(self.id), ended)

    def _judge(self, fork: Run, ended: Ended | None) -> None:
        writer, returned = self._writer, fork.notes.get("returned", {})
        is_command = self.launch.config.entry["kind"] == "command"
        relocation = Relocation(self.source.header.workspace, self.launch.config.workspace)
        output = (
            relocation.to_recorded(ended.stdout) if ended and is_command else fork.vault.get(returned.get("output"))
        )
        status = ended.status if ended else "interrupted"
        if status != "interrupted":
            status = returned.get("status", status)
        stop = fork.stop
        if stop is None and (
            stop := late_stop(self.source, aimed(self.source, self.spec), fork, ended, status, output)
        ):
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
    settings = load_settings(spec.home or entry["cwd"])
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
            writer.note("rules", spec.rules.model_dump(include={"allow", "confine", "allow_hosts", "allow_paths"}))
            if standing := standing_changes(source, spec):
                writer.note("standing", [list(change) for change in standing])
            prepared = PreparedFork(source, spec, options, scratch, writer, settings)
        yield prepared
    finally:
        with calls.unrecorded():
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
