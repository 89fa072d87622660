"""MLflow: a trace as `to_json` writes it, in version 2 or 3, or the results of a search."""

from runopsy_adapter.importers.platforms.records import Layout, object_in, otlp_span
from runopsy_adapter.wire.conversation import Json, first


def _is_span(record: Json) -> bool:
    is_phoenixs = "span_kind" in record
    return not is_phoenixs and bool(
        object_in(record.get("attributes")).keys() & {"mlflow.spanType", "mlflow.traceRequestId"}
    )


def _as_otlp(span: Json) -> Json:
    place, attributes = object_in(span.get("context")) or span, object_in(span["attributes"])
    ids = place["trace_id"], place["span_id"], first(span, "parent_span_id", "parent_id")
    times = first(span, "start_time_unix_nano", "start_time"), first(span, "end_time_unix_nano", "end_time")
    status = object_in(span.get("status")) or {
        "code": f"STATUS_CODE_{span.get('status_code')}",
        "message": span.get("status_message"),
    }
    return {**otlp_span(ids, span.get("name"), times, attributes, status), "events": span.get("events")}


LAYOUT = Layout(_is_span, ("traces", "trace", "data", "spans"), _as_otlp)
