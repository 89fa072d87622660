"""Runs one replay in a child process. Forks, verifications and everything built on them come through here."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from runopsy_adapter import calls
from runopsy_core import disk
from runopsy_core.blobs import Blobs
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.identity import first_difference
from runopsy_core.learned import LearnedSecrets
from runopsy_core.model import Run
from runopsy_core.processes import Ended, run_process
from runopsy_core.restore import first_state
from runopsy_core.scratch import make_scratch
from runopsy_core.settings import Settings, load_settings
from runopsy_core.trees import contains_tag
from runopsy_core.writer import OTHER_PROCESS, RunWriter
from runopsy_replay.execution.alteration import standing_changes
from runopsy_replay.execution.broker import Ask, Broker, Service
from runopsy_replay.execution.launch import Launch, mount_point, plan_launch
from runopsy_replay.execution.prefix import never_made
from runopsy_replay.execution.relocation import Relocation
from runopsy_replay.execution.survey import live_function
from runopsy_replay.execution.workspace_copy import WorkspaceCopy
from runopsy_replay.planning.changes import BOUND
from runopsy_replay.planning.plan import Order

Start = Callable[[Launch, "Surroundings", Callable[[], bool]], Ended]


def start_cold(launch: Launch, around: "Surroundings", should_stop: Callable[[], bool]) -> Ended:
    cwd = None if launch.sandbox else launch.cwd
    return run_process(
        launch.command(),
        cwd=cwd,
        env=launch.env,
        timeout=launch.job.order.timeout,
        echo=around.echo,
        capture_errors=around.echo is None,
        should_stop=should_stop,
    )


@dataclass
class Surroundings:
    """How one replay is run; none of it bears on what the replay may do."""

    kind: str = "fork"
    echo: IO[str] | None = None
    """Where the program's standard output goes as it comes. With None, both its streams are silent."""
    ask: Ask | None = None
    keep_workspace: bool = True
    run_id: str | None = None
    header: dict[str, Any] = field(default_factory=dict)
    plugins: list[tuple[str, Any]] = field(default_factory=list)
    services: dict[str, Service] = field(default_factory=dict)
    start: Start = start_cold


class PreparedFork:
    """A replay whose run exists and whose workspace is restored. Nothing of the program has run."""

    def __init__(
        self, source: Run, order: Order, around: Surroundings, scratch: Path, writer: RunWriter, settings: Settings
    ):
        self.source, self.order, self.around, self.id = source, order, around, writer.id
        self._scratch, self._writer = scratch, writer
        self.copy: WorkspaceCopy | None = None
        start = None
        if (manifest := first_state(source)) is not None:
            home = Path(order.home or source.header.workspace or "")
            blobs = Blobs(writer.folder / "objects", *source.blobs.folders)
            self.copy = WorkspaceCopy(source, manifest, scratch, home, settings)
            if order.todays_code:
                self.copy.take_todays_code(blobs)
            self.copy.build(
                blobs,
                mount=mount_point(source, order, self.copy) != str(self.copy.root) or order.isolation == "sandbox",
            )
            start = blobs.put_json(self.copy.manifest)
            writer.write({"t": "files", "when": "start", "i": 0, "ref": start})
        self.launch = plan_launch(
            source,
            order,
            self.id,
            scratch,
            self.copy,
            settings,
            start=start,
            can_ask=around.ask is not None,
            plugins=around.plugins,
        )
        if self.launch.job.entry["kind"] == "live":
            from runopsy_replay.execution.shipping import ship

            (scratch / "function").write_bytes(ship(live_function(source)))

    def run(self) -> Run:
        """Run the program to its end, and return the new run."""
        around, order = self.around, self.order
        broker = Broker(self._scratch / "broker", self.source, order, ask=around.ask, services=around.services)
        ended = None
        with calls.unrecorded():
            try:
                with broker.serving(), contextlib.closing(LearnedSecrets(self._scratch)) as learned:
                    ended = around.start(self.launch, around, broker.overdue)
                    learned.teach(self._writer.redactor)
            finally:
                self._end(ended)
        return self.source.store.load(self.id)

    def _end(self, ended: Ended | None) -> None:
        writer, store = self._writer, self.source.store
        writer.reopen()
        if self.copy and self.around.keep_workspace:
            self.copy.keep(store.workspace_folder(self.id), writer.redactor)
        fork = store.load(self.id)
        returned = fork.notes.get("returned", {})
        is_command = self.launch.job.entry["kind"] == "command"
        relocation = Relocation(self.source.header.workspace, self.launch.job.workspace)
        output = (
            relocation.to_recorded(ended.stdout) if ended and is_command else fork.vault.get(returned.get("output"))
        )
        status = (
            "interrupted" if ended is None or ended.status == "interrupted" else returned.get("status", ended.status)
        )
        stop = fork.notes.get("stop")
        if stop is None and (stop := self._late_stop(fork, ended, status, output)):
            writer.note("divergence" if stop["status"] == "diverged" and not self.order.strict else "stop", stop)
            stop = None if stop["status"] == "diverged" and not self.order.strict else stop
        exit_code = ended.exit_code if ended and is_command else None
        writer.end(stop["status"] if stop else status, output=output, exit_code=exit_code)

    def _late_stop(self, fork: Run, ended: Ended | None, status: str, output: Any) -> dict[str, Any] | None:
        """What only shows once the program has ended."""
        order, source = self.order, self.source

        def stop(status: str, field: str, reason: str) -> dict[str, Any]:
            return {"status": status, "step": None, "name": "the program", "field": field, "reason": reason}

        if ended is not None and ended.timed_out:
            return stop("interrupted", "time", f"it was ended after the time limit of {order.timeout:g} s")
        if status == "interrupted":
            return None
        if ended is not None and not (self._writer.folder / "attached").exists():
            return stop(
                "interrupted", "entry", f"it did not start (exit {ended.exit_code}) {ended.stderr[-500:]}".strip()
            )
        if (self._writer.folder / OTHER_PROCESS).exists():
            return stop("held", "process", "a second process made calls, and a fork gates only one")
        if "divergence" in fork.notes:
            return None
        if order.at is not None:
            bound = any(change["kind"] in BOUND for change in order.changes)
            reached = any(step.counterpart == order.at for step in fork.steps)
            return None if reached else never_made(source, fork, order.at - (not bound))
        if missing := never_made(source, fork, None):
            return missing
        if source.status in ("ok", "failed") and status != source.status:
            error = f" ({fork.error['error']}: {fork.error['message']})" if fork.error else ""
            return stop("diverged", "status", f"status: {source.status} -> {status}{error}")
        if source.error and fork.error and source.error["error"] != fork.error["error"]:
            return stop("diverged", "error", f"error: {source.error['error']} -> {fork.error['error']}")
        # A command's output also holds what its tools printed, and they did not run.
        comparable = self.launch.job.entry["kind"] != "command" and not contains_tag(source.output_tree, "opaque")
        if comparable and source.status == "ok" and (found := first_difference(source.output_tree, output, "output")):
            return stop("diverged", found.field, str(found))
        return None


@contextlib.contextmanager
def prepare_fork(source: Run, order: Order, around: Surroundings) -> Iterator[PreparedFork]:
    """Create the run and restore its workspace. A fork that is never run leaves nothing behind."""
    if os.environ.get("RUNOPSY_FORK"):
        raise Refused("A fork cannot start another fork; apply the plan outside it.")
    store, entry = source.store, order.entry or source.entry
    settings = load_settings(order.home or entry["cwd"])
    run_id = around.run_id or os.urandom(6).hex()
    scratch = make_scratch(run_id)
    writer = None
    try:
        with calls.unrecorded():
            writer = store.create_run(
                around.kind,
                settings.redactor(),
                title=source.header.title,
                entry=entry,
                run_id=run_id,
                parent=source.id,
                at=order.at,
                workspace=source.header.workspace,
                checkpoints=source.header.checkpoints,
                isolation=order.isolation,
                **around.header,
            )
            writer.note("rules", order.rules.model_dump(include={"allow", "confine", "allow_hosts", "allow_paths"}))
            if standing := standing_changes(source, order):
                writer.note("standing", standing)
            prepared = PreparedFork(source, order, around, scratch, writer, settings)
        yield prepared
    finally:
        with calls.unrecorded():
            if writer is not None:
                writer.close()
                if not (scratch / "broker").exists():
                    disk.remove_tree(writer.folder)
            disk.remove_tree(scratch)


def run_fork(source: Run, order: Order, around: Surroundings) -> Run:
    """Only for an order that an approved plan covers, or one that lets nothing run live."""
    with prepare_fork(source, order, around) as prepared:
        return prepared.run()


def raise_if_unusable(fork: Run) -> None:
    if (stop := fork.notes.get("stop", {})).get("unusable"):
        raise RunopsyError(f"Run {fork.parent} cannot be replayed: {stop['reason']}.")
