"""OpenTelemetry traces as OTLP. A run is one trace; its model and tool spans are the steps."""

import json
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, NamedTuple

from runopsy_adapter.importers import exact, span_fields, span_twins
from runopsy_adapter.importers.observed import Observer
from runopsy_adapter.importers.platforms.records import Layout
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import NOT_KEPT, ForeignRun, ForeignTrace
from runopsy_adapter.wire.conversation import MALFORMED, Json, embedded, first

EXACT_ATTRIBUTE = f"{exact.KEY}.run"
_RESOURCES = ("resourceSpans", "resource_spans", "batches")


@dataclass(slots=True, eq=False)
class _Span:
    """A span's place in its trace. Its content waits in a temporary file, since spans come in any order."""

    id: Any
    parent: Any
    start: int
    end: int
    kind: str | None
    name: str
    call_id: str | None
    offset: int
    writer: str
    outer: "_Span | None" = None
    """The nearest model or tool span around it."""
    models: list["_Span"] = field(default_factory=list)
    """The model spans that it is `outer` to."""
    step: int | None = None
    twins: list["_Span"] = field(default_factory=list)
    """Other instrumentors' spans for the same call."""


def _resources(record: Any) -> Any:
    if isinstance(record, list):
        return [resource for item in record for resource in _resources(item) or ()] or None
    if not isinstance(record, dict):
        return None
    inner = first(record, "trace", "result")
    return first(inner if isinstance(inner, dict) else record, *_RESOURCES)


def recognises(record: Any) -> bool:
    return isinstance(_resources(record), list)


def _spans(source: Source) -> Iterator[tuple[str, Json]]:
    for record in source:
        for resource in _resources(record) or ():
            for scope in first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans") or ():
                name = (first(scope, "scope", "instrumentationLibrary") or {}).get("name") or ""
                yield from ((str(name), span) for span in scope.get("spans") or ())


def _time(span: Json, edge: str) -> int:
    return int(first(span, f"{edge}TimeUnixNano", f"{edge}_time_unix_nano") or 0)


def read(source: Source) -> Iterator[ForeignTrace]:
    return read_spans(source, _spans(source))


class Export(NamedTuple):
    """The format of a platform whose records stand for spans."""

    layout: Layout

    def recognises(self, record: Any) -> bool:
        return self.layout.recognises(record)

    def read(self, source: Source) -> Iterator[ForeignTrace]:
        return read_spans(source, self.layout.otlp_spans(source))


def read_spans(source: Source, scoped: Iterable[tuple[str, Json]]) -> Iterator[ForeignTrace]:
    """Each span comes with the name of the library that wrote it."""
    traces: dict[str, dict[Any, _Span]] = {}
    with tempfile.TemporaryFile() as spool:
        for number, (scope, span) in enumerate(scoped, 1):
            try:
                fields = span_fields.attributes_of(span)
                kind, trace_id = span_fields.kind_of(fields), str(first(span, "traceId", "trace_id"))
                ids = first(span, "spanId", "span_id") or number, first(span, "parentSpanId", "parent_span_id")
                tool = span_fields.tool_name(span, fields), span_fields.call_id(fields)
                times, writer = (_time(span, "start"), _time(span, "end")), span_twins.writer_of(scope, fields)
                found = _Span(ids[0], ids[1], *times, kind, *tool, spool.tell(), writer)
                traces.setdefault(trace_id, {})[found.id] = found
            except MALFORMED:
                source.gap(f"span {number} is not as the format has it")
            else:
                spool.write(json.dumps(span).encode() + b"\n")
        for trace_id, spans in traces.items():
            ordered = sorted(spans.values(), key=lambda span: (span.start, -span.end))
            # A trace with no call of an agent in it, such as a health check, is no run.
            if any(span.kind for span in ordered) or EXACT_ATTRIBUTE in _fields(spool, ordered[0]):
                content = (_load(spool, span) for span in ordered)
                yield ForeignTrace(
                    f"trace {trace_id[:8]}", content, partial(_write, spool, ordered), tuple(source.gaps)
                )


def _load(spool: IO[bytes], span: _Span) -> Any:
    spool.seek(span.offset)
    return json.loads(spool.readline())


def _fields(spool: IO[bytes], span: _Span) -> Json:
    return span_fields.attributes_of(_load(spool, span))


def _link(spans: list[_Span]) -> None:
    by_id = {span.id: span for span in spans}
    linked: set[_Span] = set()
    for span in spans:
        chain = []
        while span not in linked:
            linked.add(span)
            chain.append(span)
            span = by_id.get(span.parent, span)
        # A root, or spans that are each other's parents.
        above = None if span in chain else span
        for inner in reversed(chain):
            inner.outer = above if above is None or above.kind else above.outer
            if inner.outer and inner.kind == "model":
                inner.outer.models.append(inner)
            above = inner


def _is_call(span: _Span) -> bool:
    """Several layers may each describe one call: a model's innermost span counts, and a tool's outermost."""
    if span.kind == "tool":
        outer = span.outer
        duplicate_name = outer and outer.kind == "tool" and outer.name == span.name
        return not (
            duplicate_name and outer and (span.call_id == outer.call_id or not (span.call_id and outer.call_id))
        )
    return span.kind == "model" and not span.models


def _place_in_time(span: _Span) -> tuple[int, bool]:
    """Some platforms keep whole milliseconds, so a quick tool may seem to start with the request that reports it."""
    return span.start, span.end != span.start or (span.outer is not None and span.outer.start == span.start)


def _sighting(spool: IO[bytes], span: _Span) -> span_twins.Sighting:
    fields, place = _fields(spool, span), (span.writer, span.start, span.end)
    if span.kind == "tool":
        # In brackets, so that no name is taken for a part of another.
        return span_twins.Sighting(*place, f"<{span.name}>", span.call_id, span_twins.tool_content(fields))
    name, reply_id = span_fields.model_name(fields), fields.get("gen_ai.response.id")
    return span_twins.Sighting(*place, name and str(name), reply_id, span_twins.model_content(fields))


def _without_twins(spool: IO[bytes], calls: list[_Span]) -> list[_Span]:
    """`calls` are in the order of their starts. The first span of a call stands for it."""
    if len({span.writer for span in calls}) < 2:
        return calls
    kept = []
    running: dict[_Span, span_twins.Sighting] = {}
    for span in calls:
        running = {other: seen for other, seen in running.items() if other.end >= span.start}
        sighting = _sighting(spool, span)
        for other, seen in running.items():
            is_free = other.kind == span.kind and all(twin.writer != span.writer for twin in other.twins)
            if is_free and span.outer is not other and span_twins.are_twins(seen, sighting):
                other.twins.append(span)
                other.call_id = other.call_id or span.call_id
                break
        else:
            kept.append(span)
            running[span] = sighting
    return kept


def _write(spool: IO[bytes], spans: list[_Span], transcript: ForeignRun) -> None:
    by_id = {span.id for span in spans}
    root = next((span for span in spans if span.parent not in by_id), spans[0])
    raw = _load(spool, root)
    fields = span_fields.attributes_of(raw)
    others = (_load(spool, span) for span in sorted(spans, key=lambda span: span.offset) if span is not root)
    if exact.restore(transcript, embedded(fields.get(EXACT_ATTRIBUTE)), others):
        return
    _link(spans)
    calls = _without_twins(spool, sorted(filter(_is_call, spans), key=_place_in_time))
    observer = Observer(transcript, [(span.call_id, span.name) for span in calls if span.kind == "tool"])
    transcript.each(calls, partial(_write_call, spool, observer), "call")
    observer.close()
    if error := span_fields.error_of(raw, fields):
        transcript.status, transcript.error = "failed", {"error": "Error", "message": error}
    elif str((raw.get("status") or {}).get("code")) in ("1", "STATUS_CODE_OK") and not root.parent:
        transcript.status = "ok"


def _write_call(spool: IO[bytes], observer: Observer, span: _Span) -> None:
    raw = _load(spool, span)
    fields = span_fields.attributes_of(raw)
    error, times = span_fields.error_of(raw, fields), (span.start / 1e9, span.end / 1e9)
    for twin in span.twins:
        twin_raw = _load(spool, twin)
        twin_fields = span_fields.attributes_of(twin_raw)
        fields, error = twin_fields | fields, error or span_fields.error_of(twin_raw, twin_fields)
    outer = span.outer
    while span.kind == "model" and outer and outer.kind == "model" and len(outer.models) == 1:
        fields, outer = _fields(spool, outer) | fields, outer.outer
    while outer and outer.step is None:
        outer = outer.outer
    parent = outer.step if outer else None
    if span.kind == "model":
        name, tokens = span_fields.model_name(fields), span_fields.tokens(fields)
        request, reply = span_fields.request(fields), span_fields.reply(fields)
        observer.model(name, request, reply, tokens=tokens, error=error, parent=parent, times=times)
        return
    result = span_fields.tool_result(fields)
    failed = bool(error) or (isinstance(result, dict) and result.get("isError") is True)
    unfinished = (span.start and not span.end) or fields.get("runopsy.status") in ("in_doubt", "held")
    span.step = observer.tool(
        span.call_id,
        span.name,
        span_fields.tool_arguments(fields),
        error if error and result is NOT_KEPT else result,
        failed=None if unfinished else failed,
        parent=parent,
        times=times,
    )
    for twin in span.twins:
        twin.step = span.step
