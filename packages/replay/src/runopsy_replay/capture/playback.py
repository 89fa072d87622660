"""What a bundle takes from a failed request's notes: its run, and the statements behind its rows."""

from runopsy_adapter.recording.recorder import Recorder
from runopsy_adapter.recording.servers.buffer import Buffer, Note, play
from runopsy_adapter.recording.servers.visits import UNREAD_BODY
from runopsy_adapter.seams.sql import unnumbered
from runopsy_core.store.writer import RunWriter
from runopsy_replay.databases.fixtures import Made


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
    play(buffer, notes, _Recorder(writer))
    if buffer.truncated:
        writer.note("truncated", True)
        if not any(note[0] == "gap" and note[2] == UNREAD_BODY for note in notes):
            writer.gap("the capture reached a byte cap, so what came after is missing")
