"""Inspect's logs, as JSON or as `.eval` archives. A run is one sample in one epoch."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.eval_archive import Archive
from runopsy_adapter.importers.observed import Observer
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignRun, ForeignTrace, Tokens, seconds
from runopsy_adapter.wire.conversation import ChatMessage, Json, by_name, joined, read_message, read_messages
from runopsy_core.values.trees import map_strings

_SAMPLE = re.compile(r"(samples/.+_epoch_\d+)(?:/sample)?\.json")
_ATTACHMENT = "attachment://"
_SCORING = ("scorer", "scorers")


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("eval"), dict) and "task" in record["eval"]


def read(source: Source) -> Iterator[ForeignTrace]:
    for log in source:
        for sample in log.get("samples") or ():
            yield _trace(log, sample)


def is_log(archive: Archive) -> bool:
    return bool(archive.members.keys() & {"header.json", "_journal/start.json"})


def read_archive(archive: Archive) -> Iterator[ForeignTrace]:
    header = archive.read("_journal/start.json" if "_journal/start.json" in archive.members else "header.json") or {}
    for name in archive.members:
        if (match := _SAMPLE.fullmatch(name)) and (sample := archive.read(name)):
            if name.endswith("/sample.json"):
                sample |= _chunks(archive, match[1])
            yield _trace(header, sample)


def _chunks(archive: Archive, folder: str) -> Json:
    """A large sample keeps its lists in numbered members."""

    def items(kind: str) -> list[Any]:
        pattern = re.compile(rf"{re.escape(folder)}/{kind}/(\d+)\.json")
        starts = sorted((int(match[1]), name) for name in archive.members if (match := pattern.fullmatch(name)))
        return [item for _, name in starts for item in archive.read(name) or ()]

    attachments = {str(number): text for number, text in enumerate(items("attachments"))}
    return {"events": items("events"), "message_pool": items("messages"), "attachments": attachments}


def _trace(log: Json, sample: Json) -> ForeignTrace:
    spec = log.get("eval") or {}
    title = f"sample {sample.get('id')} epoch {sample.get('epoch')}"
    return ForeignTrace(title, [spec.get("run_id"), sample], partial(_write, sample, spec.get("model")))


def _write(sample: Json, model: Any, transcript: ForeignRun) -> None:
    attachments = sample.get("attachments") or {}

    def resolve(text: str) -> str:
        if not text.startswith(_ATTACHMENT):
            return text
        if text.removeprefix(_ATTACHMENT) not in attachments:
            transcript.gap("an attachment is missing from the log")
        return str(attachments.get(text.removeprefix(_ATTACHMENT), text))

    messages = map_strings(sample.get("messages") or [], resolve)
    pool = map_strings((sample.get("events_data") or {}).get("messages") or sample.get("message_pool") or [], resolve)
    events = list(_flattened(map_strings(sample.get("events") or [], resolve), None))
    # The pool and the attachments come last in a sample, so one that was cut short has only its messages whole.
    complete = "attachments" in sample or not messages
    if complete and any(event.get("event") == "model" for event in events):
        _Events(transcript, events, pool).write(messages)
    else:
        dialogue = Dialogue(transcript)
        dialogue.model = model
        transcript.each(messages, dialogue.hear, "message")
        dialogue.close()
    transcript.output = (sample.get("output") or {}).get("completion") or transcript.output
    if error := sample.get("error"):
        transcript.status, transcript.error = "failed", {"error": "Error", "message": error.get("message")}
    elif complete and "output" in sample:
        transcript.status = "ok"


def _flattened(events: list[Json], span: Any) -> Iterator[Json]:
    """Older logs have no spans: they nest events in a tool's event, and bracket scoring with `step` events."""
    scoring = False
    for event in events:
        if event.get("event") == "step" and event.get("type") in _SCORING:
            scoring = event.get("action") == "begin"
        elif not scoring:
            inner = event.get("event") in ("tool", "subtask") and event.get("events")
            if inner:
                yield {"event": "span_begin", "id": id(event), "parent_id": span, "type": event["event"]}
            yield {"span_id": span, **event} if span is None else {**event, "span_id": span}
            yield from _flattened(inner or [], id(event))


class _Events:
    def __init__(self, transcript: ForeignRun, events: list[Json], pool: list[Json]) -> None:
        self._transcript, self._events = transcript, events
        self._pool = [read_message(message) for message in pool]
        tools = [(event.get("id"), str(event.get("function"))) for event in events if event.get("event") == "tool"]
        self._observer = Observer(transcript, tools)
        self._outer: dict[Any, Any] = {}
        self._scoring: set[Any] = set()
        self._unclaimed: list[Any] = []
        """Tool spans whose own event has yet to come."""
        self._steps: dict[Any, int | None] = {}
        """By span, the step that its events are made inside."""

    def write(self, messages: list[Json]) -> None:
        self._transcript.each(self._events, self._read, "event")
        self._observer.look_for_results(read_messages(messages))
        self._observer.close()

    def _read(self, event: Json) -> None:
        kind, span = event["event"], event.get("span_id")
        if kind == "span_begin":
            own, outer = event["id"], event.get("parent_id")
            self._outer[own], self._steps[own] = outer, self._steps.get(outer)
            if event.get("type") in _SCORING or outer in self._scoring:
                self._scoring.add(own)
            elif event.get("type") == "tool":
                self._unclaimed.append(own)
        elif kind in ("model", "tool") and span not in self._scoring:
            times = seconds(event.get("timestamp")), seconds(event.get("completed"))
            (self._read_model if kind == "model" else self._read_tool)(event, span, times)

    def _read_model(self, event: Json, span: Any, times: tuple[float | None, float | None]) -> None:
        refs, output = event.get("input_refs") or (), event.get("output") or {}
        request: list[ChatMessage] = [part for start, end in refs for parts in self._pool[start:end] for part in parts]
        choices = output.get("choices")
        self._observer.model(
            event.get("model"),
            request or read_messages(event.get("input") or ()),
            read_message(choices[0]["message"])[0] if choices else None,
            tokens=Tokens.of(output.get("usage")),
            error=event.get("error"),
            parent=self._steps.get(span),
            times=times,
        )

    def _read_tool(self, event: Json, span: Any, times: tuple[float | None, float | None]) -> None:
        error = event.get("error") or {}
        step = self._observer.tool(
            event.get("id"),
            event["function"],
            by_name(event.get("arguments")),
            joined(event.get("result")) or error.get("message", event.get("result")),
            failed=None if event.get("pending") else bool(error or event.get("failed")),
            parent=self._steps.get(span),
            times=times,
            refused=error.get("type") == "approval",
        )
        # A tool's event lies in its span, or beside it just after it began.
        own = next((own for own in reversed(self._unclaimed) if span in (own, self._outer[own])), None)
        if own is not None:
            self._unclaimed.remove(own)
            self._steps[own] = step
