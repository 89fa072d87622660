"""The recorder's side of `runopsy record`, inside the recorded Python process."""

import atexit
import contextlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, TracebackType

import wrapt

from runopsy_adapter import boot, calls
from runopsy_adapter.calls import Call, CallContext, PendingCall
from runopsy_adapter.frameworks.sources import todays_sources
from runopsy_adapter.recording import hooks, launches, traces, workers
from runopsy_adapter.recording.beginning import ignore_patterns, index_path
from runopsy_adapter.recording.offshoots import Offshoots
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.servers import hosts, targets
from runopsy_adapter.recording.servers.runs import RequestRuns
from runopsy_adapter.recording.session import note_code
from runopsy_adapter.recording.workspace import WorkspaceTracker
from runopsy_adapter.seams import stdin, terminal
from runopsy_adapter.usercode import SourceLog, encode_failure
from runopsy_core.files.snapshots import Scanner, read_delta
from runopsy_core.processes.catching_up import CatchUpLine
from runopsy_core.settings import Settings, load_settings
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.layout import Layout
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.trees import Tree


def on_uncaught(report: Callable[[Tree], None]) -> None:
    """Call `report` with an exception that ends the program, before Python prints it."""
    previous = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        report(encode_failure(error))
        previous(kind, error, traceback)

    sys.excepthook = hook


class _CommandRecorder(Recorder):
    """Lists the code at the first call too: by then it is imported, and the run may yet be killed."""

    sources = SourceLog()
    is_agent, leaves_room_for_a_job = False, True

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        if not self.sources.digests and not self.count:
            self.list_code()
        self.is_agent = self.is_agent or call.kind in launches.AGENT_KINDS
        if call.kind == "model":
            self._note_where_it_is_called()
        return super().begin(call, context)

    def _note_where_it_is_called(self) -> None:
        launches.met_model_call()
        if os.getpid() != self.process:
            launches.advise_naming_the_job(self.writer.folder)
        elif traces.is_listening() and (server := hosts.other_server()):
            with contextlib.suppress(OSError):
                self.writer.note(launches.SERVER, server)

    def give_way(self, journal_size: int) -> None:
        if not self.is_agent and os.getpid() == self.process:
            with contextlib.suppress(OSError):
                launches.vacate(self.writer.folder, journal_size, made_calls=self.count > 0)

    def list_code(self) -> None:
        try:
            if os.getpid() == self.process:
                note_code(self.writer, self.sources)
        except OSError as error:
            self.fault(error)


def _advise_the_gateway(library: ModuleType) -> None:
    """For a program whose imports did not show this before it started."""
    print(
        f"runopsy: {library.__name__} calls its model from a child process; record it with --gateway.", file=sys.stderr
    )


def _watch_for_offshoots(order: launches.Attachment, settings: Settings) -> Offshoots:
    offshoots = Offshoots(order, settings)
    hooks.install()
    offshoots.tool_sources.use_for(calls.Handler())
    offshoots.watch_for_jobs()
    requests = RequestRuns(offshoots)
    requests.watch_for_databases()
    hosts.install(requests.open_visit)
    workers.install(json.dumps({**order, "is_worker": True}))
    traces.watch_for_ports()
    for library in launches.AGENT_SDKS:
        wrapt.register_post_import_hook(_advise_the_gateway, library)
    targets.first_process = 0 if "is_worker" in order else os.getpid()
    return offshoots


def attach(argument: str) -> None:
    order: launches.Attachment = json.loads(argument)
    store, settings = Layout(order["store"]), load_settings(Path(order["cwd"]))
    folder = store.run_folder(order["run"])
    offshoots = _watch_for_offshoots(order, settings)
    if "is_worker" in order:
        return calls.handle_whole_process(launches.Worker(folder, settings.redactor()))
    is_first = launches.claim(folder)
    helper_made_calls = False if is_first else launches.take_over(folder)
    if helper_made_calls is None:
        return calls.handle_whole_process(launches.Bystander(folder, settings.redactor()))
    journal_size = launches.journal_size(folder)
    writer = RunWriter(folder, settings.redactor(), hash_key=store.key if order["hashes_only"] else None)
    writer.redactor.on_learn = offshoots.report_learned
    writer.note("python", sys.executable)
    if boot.this_launch:
        writer.note(launches.NOTE, boot.this_launch)
    if helper_made_calls:
        writer.gap("an earlier Python process of the command ran SQL or child processes, which a replay runs again")
    if screen := terminal.describe():
        writer.note(terminal.NOTE, screen)
    if order["catching_up"]:
        terminal.keep_errors_in_order(CatchUpLine(*order["catching_up"]))
    tracker = None
    if order["start"] and order["workspace"]:
        root = Path(order["workspace"])
        scanner = Scanner(root, None, writer.redactor, skip=store.path, ignore=ignore_patterns(settings))
        start = read_delta(Blobs(store.path / "objects"), order["start"])
        tracker = WorkspaceTracker.resume(scanner, writer, start, index_path(store, root), order["every_step"])
        if boot.this_launch:
            tracker.checkpoint("between", 1)  # The wrapper's own writes, which it will make again.
    recorder = _CommandRecorder(writer, tracker)
    recorder.see_tools_by(todays_sources(settings))
    stdin.install()
    calls.handle_whole_process(recorder)
    on_uncaught(lambda error: writer.note_payload("error", error))
    atexit.register(recorder.give_way, journal_size)
    atexit.register(recorder.list_code)
    atexit.register(recorder.close)
    return None
