"""Jaeger's JSON, from its UI or its query API. Each span is read as the OTLP span that it was."""

from collections.abc import Iterator
from typing import Any

from runopsy_adapter.importers import otel
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignTrace
from runopsy_adapter.wire.conversation import MALFORMED, Json, first


def _traces(record: Any) -> list[Json]:
    found = record.get("data", record) if isinstance(record, dict) else record
    traces = found if isinstance(found, list) else [found]
    return [trace for trace in traces if isinstance(trace, dict) and isinstance(trace.get("spans"), list)]


def recognises(record: Any) -> bool:
    return any(isinstance(span, dict) and "spanID" in span for trace in _traces(record) for span in trace["spans"])


def read(source: Source) -> Iterator[ForeignTrace]:
    return otel.read_spans(source, _spans(source))


def _spans(source: Source) -> Iterator[tuple[str, Any]]:
    for record in source:
        for trace in _traces(record):
            for span in trace["spans"]:
                try:
                    yield _as_otlp(span)
                except MALFORMED:
                    yield "", None  # The reader makes a gap of it.


def _fields(pairs: Any) -> Json:
    return {pair["key"]: pair.get("value") for pair in pairs or ()}


def _as_otlp(span: Json) -> tuple[str, Json]:
    tags, start = _fields(span.get("tags")), int(span["startTime"]) * 1000
    own = [link for link in span.get("references") or () if link.get("traceID", span["traceID"]) == span["traceID"]]
    parents = [link for link in own if link.get("refType") == "CHILD_OF"] or own
    events = [_fields(log.get("fields")) for log in span.get("logs") or ()]
    code = "ERROR" if str(tags.get("error")).lower() == "true" else tags.get("otel.status_code", "UNSET")
    return str(first(tags, "otel.scope.name", "otel.library.name") or ""), {
        "traceId": span["traceID"],
        "spanId": span["spanID"],
        "parentSpanId": parents[0]["spanID"] if parents else span.get("parentSpanID"),
        "name": span.get("operationName"),
        "startTimeUnixNano": start,
        "endTimeUnixNano": start + int(span.get("duration") or 0) * 1000,
        "attributes": tags,
        "events": [{"name": fields.pop("event", None), "attributes": fields} for fields in events],
        "status": {"code": f"STATUS_CODE_{code}", "message": tags.get("otel.status_description")},
    }
