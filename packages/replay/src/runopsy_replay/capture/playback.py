"""Hands a failed request's notes to the recorder, as if the calls were being made now."""

from typing import Any

import orjson

from runopsy_adapter.calls import CallContext, PendingCall
from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.seams.sql import unnumbered
from runopsy_adapter.wire.http import learn_secrets
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.trees import tagged
from runopsy_replay.capture.buffer import Buffer, Note
from runopsy_replay.capture.failures import UNREAD_BODY
from runopsy_replay.databases.fixtures import Made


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


def statements(notes: list[Note]) -> list[Made]:
    results = {pending: result for kind, _, pending, status, result in notes if kind == "done" and status == "ok"}
    made = []
    for kind, _, subject, _, tree in notes:
        if kind == "call" and subject.call.kind == "sql":
            made.append(Made(subject.call.name, subject.call.about, subject.call.args, results.get(subject)))
        elif kind == "value" and subject == unnumbered.CALLER:
            made.append(Made(**tree, is_step=False))
    return made


class _Recorder(Recorder):
    def fault(self, error: Exception) -> None:
        raise error


def record(buffer: Buffer, notes: list[Note], writer: RunWriter) -> None:
    recorder, redactor = _Recorder(writer), writer.redactor
    began, moment = recorder.clock(), buffer.origin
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
            recorder.gap(subject, numbers.get(detail))
    if buffer.truncated:
        writer.note("truncated", True)
        if not any(note[0] == "gap" and note[2] == UNREAD_BODY for note in notes):
            writer.gap("the capture reached a byte cap, so what came after is missing")
