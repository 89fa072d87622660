"""Arize Phoenix: spans from its client or API, or the rows of its data frame."""

from collections.abc import Iterator
from typing import Any

from runopsy_adapter.importers.platforms.records import Layout, object_in, otlp_span
from runopsy_adapter.wire.conversation import Json

_LISTED = ("_messages", ".tool_calls", ".contents")
"""The lists that OpenInference spells out with a number in each key, and that a data frame puts together again."""


def _is_span(record: Json) -> bool:
    has_id = "context.span_id" in record or "span_id" in object_in(record.get("context"))
    return has_id and bool(record.keys() & {"span_kind", "attributes.openinference.span.kind"})


def _flattened(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and key.endswith(_LISTED):
        value = dict(enumerate(value))
    if isinstance(value, dict) and not key.endswith((".value", ".content", ".arguments")):
        for inner, item in value.items():
            yield from _flattened(f"{key}.{inner}" if key else inner, item)
    elif value is not None and str(value) != "nan":  # A data frame's empty cell.
        yield key, value


def _as_otlp(record: Json) -> Json:
    row = dict(_flattened("", {**record, "attributes": object_in(record.get("attributes"))}))
    attributes = {key.removeprefix("attributes."): it for key, it in row.items() if key.startswith("attributes.")}
    if (kind := row.get("span_kind", "UNKNOWN")).upper() != "UNKNOWN":
        attributes.setdefault("openinference.span.kind", kind)
    ids = row["context.trace_id"], row["context.span_id"], row.get("parent_id")
    status = {
        "code": f"STATUS_CODE_{str(row.get('status_code')).strip().upper()}",
        "message": row.get("status_message"),
    }
    span = otlp_span(ids, row.get("name"), (row.get("start_time"), row.get("end_time")), attributes, status)
    return {**span, "events": row.get("events")}


LAYOUT = Layout(_is_span, ("data", "spans"), _as_otlp)
