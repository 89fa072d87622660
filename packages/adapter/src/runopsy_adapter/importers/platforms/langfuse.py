"""Langfuse: a trace from its UI or API, a page of observations, or the rows of an export."""

from runopsy_adapter.importers.platforms.records import Layout, object_in, otlp_span
from runopsy_adapter.wire.conversation import Json, first


def _is_observation(record: Json) -> bool:
    has_place = record.keys() & {"traceId", "trace_id"} and record.keys() & {"startTime", "start_time"}
    return bool(has_place) and isinstance(record.get("type"), str) and "id" in record


def _as_otlp(record: Json) -> Json:
    # An export writes its keys in either case, and a missing value as empty text.
    row = {key.replace("_", "").lower(): value for key, value in record.items() if value != ""}
    attributes = {
        **object_in(object_in(row.get("metadata")).get("attributes")),
        "langfuse.observation.type": row["type"],
        "langfuse.observation.input": row.get("input"),
        "langfuse.observation.output": row.get("output"),
        "langfuse.observation.model.name": first(row, "model", "providedmodelname"),
        "langfuse.observation.usage_details": object_in(row.get("usagedetails")) or row.get("usage"),
        "langfuse.observation.level": row.get("level"),
        "langfuse.observation.status_message": row.get("statusmessage"),
    }
    ids = row["traceid"], row["id"], row.get("parentobservationid")
    return otlp_span(ids, row.get("name"), (row["starttime"], row.get("endtime")), attributes, {})


LAYOUT = Layout(_is_observation, ("data", "trace", "observations", "children"), _as_otlp)
