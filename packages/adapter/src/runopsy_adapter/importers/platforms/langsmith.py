"""LangSmith: runs as its SDK, API or exports give them, in a list or nested under their parents."""

from runopsy_adapter.importers.platforms.records import Layout, object_in, otlp_span
from runopsy_adapter.wire.conversation import Json, first

_ID_CHARS = 36


def _is_run(record: Json) -> bool:
    return isinstance(record.get("run_type"), str) and bool(record.keys() & {"id", "run_id"})


def _as_otlp(run: Json) -> Json:
    extra, run_id = object_in(run.get("extra")), first(run, "id", "run_id")
    metadata, settings = (
        object_in(extra.get("metadata") or run.get("metadata")),
        object_in(extra.get("invocation_params")),
    )
    is_model = run["run_type"].lower() == "llm"
    attributes = {
        "langsmith.span.kind": run["run_type"],
        "langsmith.metadata.usage_metadata": metadata.get("usage_metadata"),
        "gen_ai.prompt": run.get("inputs"),
        "gen_ai.completion": run.get("outputs"),
        "gen_ai.tool.call.id": extra.get("tool_call_id"),
        "gen_ai.request.model": metadata.get("ls_model_name") or first(settings, "model", "model_name")
        if is_model
        else None,
        "gen_ai.usage.input_tokens": run.get("prompt_tokens") or None,
        "gen_ai.usage.output_tokens": run.get("completion_tokens") or None,
    }
    root = (run.get("dotted_order") or "").partition(".")[0][-_ID_CHARS:]
    ids = run.get("trace_id") or root or run.get("parent_run_id") or run_id, run_id, run.get("parent_run_id")
    status = {"code": 2, "message": run["error"]} if run.get("error") else {"code": int(run.get("status") == "success")}
    return otlp_span(ids, run.get("name"), (run.get("start_time"), run.get("end_time")), attributes, status)


LAYOUT = Layout(_is_run, ("runs", "child_runs"), _as_otlp)
