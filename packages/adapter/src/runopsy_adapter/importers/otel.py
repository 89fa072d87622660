"""OpenTelemetry traces as OTLP JSON. A run is one trace; its model and tool spans are the steps."""

import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any

from runopsy_adapter.importers import exact, span_fields
from runopsy_adapter.importers.observed import Observer
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import NOT_KEPT, Trace, Transcript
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
    outer: "_Span | None" = None
    """The nearest model or tool span around it."""
    models: list["_Span"] = field(default_factory=list)
    """The model spans that it is `outer` to."""
    step: int | None = None


def _resources(record: Any) -> Any:
    if isinstance(record, list):
        return [resource for item in record for resource in _resources(item) or ()] or None
    if not isinstance(record, dict):
        return None
    inner = first(record, "trace", "result")
    return first(inner if isinstance(inner, dict) else record, *_RESOURCES)


def recognises(record: Any) -> bool:
    return isinstance(_resources(record), list)


def _spans(source: Source) -> Iterator[Json]:
    for record in source:
        for resource in _resources(record) or ():
            for scope in first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans") or ():
                yield from scope.get("spans") or ()


def _time(span: Json, edge: str) -> int:
    return int(first(span, f"{edge}TimeUnixNano", f"{edge}_time_unix_nano") or 0)


def read(source: Source) -> Iterator[Trace]:
    traces: dict[str, dict[Any, _Span]] = {}
    with tempfile.TemporaryFile() as spool:
        for number, span in enumerate(_spans(source), 1):
            try:
                fields = span_fields.attributes_of(span)
                kind, trace_id = span_fields.kind_of(fields), str(first(span, "traceId", "trace_id"))
                ids = first(span, "spanId", "span_id") or number, first(span, "parentSpanId", "parent_span_id")
                tool = span_fields.tool_name(span, fields), span_fields.call_id(fields)
                found = _Span(ids[0], ids[1], _time(span, "start"), _time(span, "end"), kind, *tool, spool.tell())
                traces.setdefault(trace_id, {})[found.id] = found
            except MALFORMED:
                source.gaps += [f"span {number} is not as the format has it"] * (len(source.gaps) < 20)
            else:
                spool.write(json.dumps(span).encode() + b"\n")
        for trace_id, spans in traces.items():
            ordered = sorted(spans.values(), key=lambda span: (span.start, -span.end))
            # A trace with no call of an agent in it, such as a health check, is no run.
            if any(span.kind for span in ordered) or EXACT_ATTRIBUTE in _fields(spool, ordered[0]):
                content = (_load(spool, span) for span in ordered)
                yield Trace(f"trace {trace_id[:8]}", content, partial(_write, spool, ordered), tuple(source.gaps))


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


def _write(spool: IO[bytes], spans: list[_Span], transcript: Transcript) -> None:
    by_id = {span.id for span in spans}
    root = next((span for span in spans if span.parent not in by_id), spans[0])
    raw = _load(spool, root)
    fields = span_fields.attributes_of(raw)
    others = (_load(spool, span) for span in sorted(spans, key=lambda span: span.offset) if span is not root)
    if exact.restore(transcript, embedded(fields.get(EXACT_ATTRIBUTE)), others):
        return
    _link(spans)
    calls = [span for span in spans if _is_call(span)]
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
