"""Makes a run of each request that calls a model. Until it does, its calls wait in memory."""

import contextlib
import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent, Call, CallContext, Handler, ImplicitState, PendingCall
from runopsy_adapter.recording import traces
from runopsy_adapter.recording.offshoots import Offshoots
from runopsy_adapter.recording.recorder import Recorder, read_objects
from runopsy_adapter.recording.servers.buffer import Budget, Buffer, build_payloads, play
from runopsy_adapter.recording.servers.hosts import Hosted
from runopsy_adapter.recording.servers.interfaces import asgi_head, wsgi_head
from runopsy_adapter.recording.servers.targets import served_entry
from runopsy_adapter.recording.servers.visits import UNREAD_BODY, AnsweredVisit, RequestHead
from runopsy_adapter.recording.session import Session, warn_unrecorded
from runopsy_adapter.seams.audit import database_path
from runopsy_adapter.wire.http import is_secret_header
from runopsy_core.own_imports import own_imports
from runopsy_core.run.records import Entry
from runopsy_core.secrets.redaction import PLACEHOLDERS, Redactor
from runopsy_core.values.trees import Tree

MAX_WAITING_BYTES = 32 << 20
"""Of one request, before it calls a model. All requests together may hold eight times as much."""
_MOST_ROUTES = 1000
_AN_ID = re.compile(r"/[^/]*\d[^/]*")


class RequestRuns:
    """The requests of one process."""

    def __init__(self, offshoots: Offshoots) -> None:
        self.offshoots, self.budget = offshoots, Budget(8 * MAX_WAITING_BYTES)
        self.needs_files: dict[str, bool] = {}
        """For each route that changed files before any model call: whether it has ever gone on to one."""
        self.has_a_database = False
        """Whether a SQLite file in the workspace was opened. A library's changes to it are no steps, and no events."""

    def watch_for_databases(self) -> None:
        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event == "sqlite3.connect":
                with contextlib.suppress(TypeError, ValueError):
                    self.has_a_database |= self.is_in_workspace(database_path(args[0]) or "")

        sys.addaudithook(hook)

    def is_in_workspace(self, path: str) -> bool:
        return self.offshoots.workspace is not None and path.startswith(f"{self.offshoots.workspace.root}/")

    def open_visit(self, hosted: Hosted, given: dict[str, Any]) -> "RecordedVisit":
        visit = _HostedVisit(self, given)
        visit.hosted = hosted
        return visit


class RecordedVisit(AnsweredVisit):
    reads_ahead, _sent, _is_settled = True, 0, False

    def __init__(self, runs: RequestRuns, given: dict[str, Any]) -> None:
        self.run = RequestRun(runs, self)
        super().__init__(calls.Scope(self.run), self.run, given)

    def read_head(self) -> RequestHead:
        raise NotImplementedError

    def entry(self, request: dict[str, Tree]) -> Entry:
        """How a replay comes to send this request."""
        raise NotImplementedError

    @functools.cached_property
    def head(self) -> RequestHead:
        return self.read_head()

    def began(self) -> None:
        if self.run.runs.has_a_database:
            self.run.before_files_change()

    def wrote(self, chunk: bytes, *, is_last: bool = False) -> None:
        run = self.run
        self._sent += len(chunk)
        if self._sent <= (run.max_body_bytes if run.has_called_a_model else MAX_WAITING_BYTES >> 5):
            self.reply.append(chunk)
        if not (run.has_called_a_model and run.session) or self._is_settled:
            return
        if is_last or self.response_header("content-length") == str(self._sent):
            self._is_settled = True
            # Before the client has its answer, so that no kill can lose a request that was answered.
            self._complete(run.session)
            run.session.settle(self.output(), self.failure())

    def _complete(self, session: Session) -> None:
        if self._sent != sum(map(len, self.reply)):
            session.recorder.gap("the response was too large to keep whole")

    def finish(self) -> None:
        run = self.run
        if run.closed:
            return
        if run.session is not None:
            self._end(run.session)
        run.leave()

    def _end(self, session: Session) -> None:
        run = self.run
        with calls.unrecorded():
            run.abandon_streams()
            if not run.has_called_a_model:
                return run.discard(session)
            if self.received != run.received_at_start:
                session.recorder.gap("the request's body was still being read when the model was first called")
            self._complete(session)
            return session.end(self.output(), self.failure())

    def stored_request(self, redactor: Redactor) -> dict[str, Tree]:
        request = self.arguments(self.head)
        request["query"] = redactor.text(f"?{request['query']}")[
            1:
        ]  # A secret parameter is known by the mark before it.
        for name, value in self.head.headers:
            # A key that the server has in its environment gets a placeholder that a replay fills in again.
            if is_secret_header(name) and name != "cookie" and "basic_user" not in request:
                known = redactor.text(value)
                if PLACEHOLDERS.fullmatch(known.rpartition(" ")[2]) and known.count(" ") <= 1:
                    request["headers"][name] = known
        return request


class _HostedVisit(RecordedVisit):
    hosted: Hosted

    def read_head(self) -> RequestHead:
        return (asgi_head if self.hosted.interface == "asgi" else wsgi_head)(self.given)

    def entry(self, request: dict[str, Tree]) -> Entry:
        return {**served_entry(*self.hosted), "kwargs": request}


class RequestRun(Buffer):
    """A buffer until the run begins, and from then on a way to its recorder."""

    session: Session | None = None
    has_called_a_model = _changed_files = _has_given_up = False
    received_at_start = _latest = 0
    max_rows = Handler.max_rows
    _tags: tuple[tuple[dict[str, str], bool], ...] = ()

    def __init__(self, runs: RequestRuns, visit: RecordedVisit) -> None:
        super().__init__(runs.budget, MAX_WAITING_BYTES)
        self.runs, self._visit, self._lock = runs, visit, threading.RLock()
        self.uses_adapters, self.named_functions = runs.offshoots.tool_sources
        self.workspace = runs.offshoots.workspace

    @functools.cached_property
    def redactor(self) -> Redactor:  # type: ignore[override]
        with calls.unrecorded():
            return self.runs.offshoots.redactor()

    @functools.cached_property
    def digest_key(self) -> str | None:  # type: ignore[override]
        return None if self.runs.offshoots.hashes_only else os.urandom(8).hex()

    @property
    def leaves_room_for_a_job(self) -> bool:  # type: ignore[override]
        return not self.has_called_a_model

    @property
    def latest(self) -> int:
        """The number of the latest call."""
        return self.session.recorder.count if self.session else self._latest

    def leave(self) -> None:
        self.closed = True
        del self._visit  # The two of us would otherwise wait for the cycle collector.
        self.release()

    def describe(self, request: Callable[[], Call | None], size: int) -> Any:
        return request()

    def implicit_arguments(self, objects: Mapping[str, Any]) -> ImplicitState | None:
        return read_objects(self, objects)

    def admit(self, size: int) -> bool:
        return self.session is not None or super().admit(size)

    def hide(self, credentials: list[str]) -> None:
        if self.session is None:
            return super().hide(credentials)
        for credential in credentials:
            self.redactor.learn(credential)
        return None

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        with self._lock:
            if call.kind == "model" and not (self.has_called_a_model or self.closed):
                self._begin_for_a_model()
            elif self.session is None and self._may_change_files(call):
                self.before_files_change()
            if self.session is None:
                pending = super().begin(call, context)
                self._latest = pending.index
                return pending
        return self.session.recorder.begin(call, context)

    def _may_change_files(self, call: Call) -> bool:
        is_sqlite = call.kind == "sql" and (call.about or {}).get("dialect") == "sqlite"
        return call.effect != "read" and (call.kind in ("tool", "process") or is_sqlite)

    def _route(self) -> str:
        line = self._visit.head.line
        return f"{line['method']} {_AN_ID.sub('/*', line['path'])}"

    def before_files_change(self) -> None:
        """The first checkpoint cannot wait for the model. A route that took one for nothing is spared the next."""
        if self.workspace is None or self._changed_files or self.closed:
            return
        self._changed_files, known = True, self.runs.needs_files
        if known.get(self._route(), len(known) < _MOST_ROUTES):
            self._begin_run()

    def discard(self, session: Session) -> None:
        if self._visit.status < 400 or self._visit.status == 404:  # Any other may have been stopped short of its model.
            self.runs.needs_files.setdefault(self._route(), False)
        session.discard()

    def _begin_for_a_model(self) -> None:
        is_late = self._changed_files and self.session is None
        if self._changed_files:
            self.runs.needs_files[self._route()] = True
        if self.session is None:
            self._begin_run()
        if self.session is not None:
            self.has_called_a_model = True
            self.runs.offshoots.count(self.session)
            self.session.recorder.tag(traces.joined(self._visit.head.headers, self._request), inferred=True)
            if is_late:
                self.gap("the request may have changed files before its first checkpoint was taken")

    def _begin_run(self) -> None:
        if self._has_given_up:
            return
        visit = self._visit
        try:
            with calls.unrecorded(), own_imports():
                self.request_headers, self._request = visit.head.headers, visit.stored_request(self.redactor)
                notes = build_payloads(self, self.redactor)
                title = f"{visit.head.line['method']} {visit.head.line['path']}"
                session = self.runs.offshoots.begin(title, visit.entry(self._request), self.redactor)
                self._hand_over(session.recorder)
                self._twins = play(self, notes, session.recorder)
        except Exception as error:
            self._has_given_up = True
            return warn_unrecorded(error)
        if self.truncated:
            session.recorder.gap("too much happened before the first model call to keep it all", cause="lost_calls")
        elif visit.has_unread_body(visit.head):
            session.recorder.gap(UNREAD_BODY)
        self.session, self.received_at_start = session, visit.received
        self.max_body_bytes, self.notes = Handler.max_body_bytes, []
        return None

    def _hand_over(self, recorder: Recorder) -> None:
        recorder.digest_key, recorder.shadows, recorder.request_cache = (
            self.digest_key,
            self.shadows,
            self.request_cache,
        )
        for tags, inferred in self._tags:
            recorder.tag(tags, inferred=inferred)

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        with self._lock:
            if self.session is None:
                if pending.altered and (altered := pending.altered()):
                    pending.learn(altered=altered)
                return super().finish(pending, status, result)
        if pending.handler is not self:
            return self.session.recorder.finish(pending, status, result)
        if self.open_calls.pop(pending.index, None) and (twin := self._twins.get(pending)):
            twin.seen, twin.altered = {**(twin.seen or {}), **(pending.seen or {})}, pending.altered
            self.session.recorder.finish(twin, status, result)
        return None

    def finish_lazily(
        self, pending: PendingCall, status: str, result: Callable[[], Tree], size: Callable[[], int]
    ) -> None:
        with self._lock:
            if self.session is None:
                return super().finish_lazily(pending, status, result, size)
        return self.finish(pending, status, result())

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        with self._lock:
            if self.session is None:
                return super().keep_value(caller, context, tree)
        return self.session.recorder.keep_value(caller, context, tree)

    def observe(self, event: AuditEvent, context: CallContext) -> None:
        if self.session is None and self.workspace is not None:
            is_inside = event.kind in ("write", "database") and self.runs.is_in_workspace(event.target)
            if is_inside or event.kind == "spawn":
                with self._lock:
                    self.before_files_change()
        if self.session is not None:
            return self.session.recorder.observe(event, context)
        if event.kind == "database":
            with self._lock:
                self.notes.append(("event", self.origin, event, None, None))
        return super().observe(event, context)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        with self._lock:
            if self.session is None:
                return super().gap(why, step, cause)
        return self.session.recorder.gap(why, step, cause)

    def tag(self, tags: dict[str, str], *, inferred: bool = False) -> None:
        with self._lock:
            if self.session is None:
                self._tags += ((tags, inferred),)
            else:
                self.session.recorder.tag(tags, inferred=inferred)

    def fault(self, error: Exception) -> None:
        if self.session is not None:
            return self.session.recorder.fault(error)
        return self.gap(f"recording failed ({type(error).__name__})", cause="lost_calls")
