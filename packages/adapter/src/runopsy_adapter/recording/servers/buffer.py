"""A request's calls, noted in memory. All that can wait is left for `play`, should the request be wanted."""

import itertools
import threading
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import orjson

from runopsy_adapter.calls import Call, CallContext, Handler, PendingCall
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.wire.http import learn_secrets
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.values.trees import Tree, tagged

NOTE_BYTES = 900
"""What Python spends on a note besides its payload, generously."""

Note = tuple[str, int, Any, Any, Any]
"""Its kind and moment, then: `call`, a call and the step before it; `done`, a call, a status and a result;
`value`, a caller, a context and a value; `gap`, a reason, a step and a cause; `event`, an audit event.
A payload is JSON, or a function that builds it.
"""


class Budget:
    """The bytes that all of a process's buffers may hold together."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = self.peak = 0
        self.lock = threading.RLock()  # A buffer may be collected, and give its bytes back, at any moment.


def compact_json(tree: Tree) -> bytes:
    """A copy, since orjson returns its result in a much larger allocation."""
    return bytes(memoryview(orjson.dumps(tree)))


class Buffer(Handler):
    max_rows = 10_000

    def __init__(self, budget: Budget, limit: int) -> None:
        super().__init__()
        self.max_body_bytes = self._limit = limit
        self.origin = perf_counter_ns()
        self.notes: list[Note] = []
        self.request_headers: list[tuple[str, str]] = []
        """Those of the captured request, whose secrets must be known before anything is written."""
        self.credentials: list[str] = []
        """What the request gave to a check of a signature or a password."""
        self.truncated = False
        self._budget, self._size = budget, 0
        self._numbers = itertools.count(1)

    def admit(self, size: int) -> bool:
        """Once something has not fitted, nothing more is kept: a capture is a prefix of what happened."""
        budget = self._budget
        with budget.lock:
            if self.truncated or self._size + size > self._limit or budget.used + size > budget.limit:
                self.truncated = True
                return False
            self._size += size
            budget.used += size
            if budget.used > budget.peak:
                budget.peak = budget.used
        return True

    def hide(self, credentials: list[str]) -> None:
        if self.admit(sum(100 + len(text) for text in credentials)):
            self.credentials += credentials

    def describe(self, request: Callable[[], Call | None], size: int) -> Call:
        return Call("http", "", request if self.admit(size) else None)

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        pending = PendingCall(self, call, context.inside)
        pending.index = next(self._numbers)
        self.open_calls[pending.index] = pending
        try:
            size = NOTE_BYTES
            if not callable(call.args):
                call.args = compact_json(call.args)
                size += len(call.args)
            if self.admit(size):
                self.notes.append(("call", perf_counter_ns(), pending, context.after, None))
        except Exception as error:
            self.fault(error)
        return pending

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        if self.open_calls.pop(pending.index, None) is not None:
            pending.abandon = None  # It holds a stream's items a second time.
            self._note_json("done", pending, status, result)

    def finish_lazily(
        self, pending: PendingCall, status: str, result: Callable[[], Tree], size: Callable[[], int]
    ) -> None:
        if (
            self.open_calls.pop(pending.index, None) is not None
            and not self.truncated
            and self.admit(NOTE_BYTES + size())
        ):
            self.notes.append(("done", perf_counter_ns(), pending, status, result))

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        self._note_json("value", caller, context, tree)

    def _note_json(self, kind: str, subject: Any, detail: Any, tree: Tree) -> None:
        try:
            if not self.truncated and self.admit(NOTE_BYTES + len(data := compact_json(tree))):
                self.notes.append((kind, perf_counter_ns(), subject, detail, data))
        except Exception as error:
            self.fault(error)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        if self.admit(NOTE_BYTES):
            self.notes.append(("gap", perf_counter_ns(), why, step, cause and compact_json(cause)))

    def fault(self, error: Exception) -> None:
        self.gap(f"capturing failed ({type(error).__name__})")

    def release(self) -> None:
        if self._size:
            with self._budget.lock:
                self._budget.used -= self._size
                self._size = 0
            self.notes = []
            self.open_calls.clear()
        self._limit = 0

    __del__ = release


def build_payloads(buffer: Buffer, redactor: Redactor) -> list[Note]:
    """The notes with trees for payloads. Every secret is learned here, before any step is written.

    A request that turns out to be telemetry is given the kind `none`.
    """
    buffer.redactor, notes = redactor, list(buffer.notes)
    learn_secrets(buffer.request_headers, redactor)
    for credential in buffer.credentials:
        redactor.learn(credential)
    for pending in (note[2] for note in notes if note[0] == "call"):
        if not callable(pending.call.args):
            pending.call.args = orjson.loads(pending.call.args)
        elif call := pending.call.args():
            pending.call = call
        else:
            pending.call.kind = "none"
    return [(*note[:4], _tree(note[4])) for note in notes]


def _tree(payload: Any) -> Any:
    try:
        return payload() if callable(payload) else payload and orjson.loads(payload)
    except Exception as error:
        return tagged("opaque", f"result that could not be read, for a {type(error).__name__}")


def play(buffer: Buffer, notes: list[Note], recorder: Recorder) -> dict[PendingCall | None, PendingCall]:
    """Hand the notes to a recorder, as if the calls were being made now. Returns its call for each of the buffer's."""
    redactor, clock = recorder.redactor, recorder.clock
    began, moment = clock(), buffer.origin
    recorder.clock = lambda: began + moment - buffer.origin
    calls_made: dict[PendingCall | None, PendingCall] = {}
    numbers: dict[int | None, int] = {}
    for kind, moment, subject, detail, tree in notes:  # noqa: B007 - the clock reads `moment`.
        if kind == "call" and subject.call.kind == "none":
            numbers[subject.index] = numbers.get(detail, 0)
        elif kind == "call":
            call = subject.call
            call.name, call.about = redactor.text(call.name), redactor.tree(call.about)
            pending = calls_made[subject] = PendingCall(recorder, call, calls_made.get(subject.parent))
            recorder.open_step(pending, numbers.get(detail, 0), live=False)
            numbers[subject.index] = pending.index
        elif kind == "done" and subject in calls_made:
            calls_made[subject].learn(**subject.seen or {})
            recorder.finish(calls_made[subject], detail, tree)
        elif kind == "value":
            place = CallContext(recorder, calls_made.get(detail.inside), numbers.get(detail.after, 0), detail.branch)
            recorder.keep_value(subject, place, tree)
        elif kind == "gap":
            recorder.gap(subject, numbers.get(detail), tree)
        elif kind == "event":
            recorder.observe(subject, CallContext(recorder))
    recorder.clock = lambda: began + clock() - buffer.origin
    return calls_made
