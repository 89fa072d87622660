"""One job, as each tracing platform exports it."""

import gzip
import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from runopsy_adapter.importers.platforms import payloads
from runopsy_adapter.wire.http import is_telemetry
from runopsy_core.errors import RunopsyError
from runopsy_core.store.upgrades import Sight, sight_of

ASK = {"id": "call_1", "type": "function", "function": {"name": "lookup_order", "arguments": '{"order_id": "42"}'}}
OPENING = [{"role": "system", "content": "You help."}, {"role": "user", "content": "Where?"}]
ASKING, ANSWER = {"role": "assistant", "content": None, "tool_calls": [ASK]}, {"role": "assistant", "content": "Lost."}
HISTORY = [*OPENING, ASKING, {"role": "tool", "tool_call_id": "call_1", "content": '{"status": "lost"}'}]
CALLS = [
    ("c", "model", "chat", {"messages": HISTORY}, {"choices": [{"message": ANSWER}]}, 2, 3),
    ("b", "tool", "lookup_order", {"args": ["42"], "kwargs": {}}, {"status": "lost"}, 2, 2),
    ("a", "model", "chat", {"messages": OPENING}, {"choices": [{"message": ASKING}]}, 1, 2),
]
"""Newest first. The tool is so quick that it seems to start with the request after it."""
USAGE = {"input_tokens": 10, "output_tokens": 5}


def at(second):
    return f"2026-03-01T09:00:0{second}Z"


def langfuse(span, kind, name, given, returned, start, end):
    record = {"id": span, "traceId": "t", "type": {"model": "GENERATION", "tool": "TOOL"}[kind], "name": name}
    usage = {"input": 6, "input_cache_read": 4, "output": 5, "total": 15}
    return record | {
        "startTime": at(start),
        "endTime": at(end),
        "input": given,
        "output": returned,
        "model": "gpt-4o",
        "usageDetails": usage,
    }


def langfuse_row(*call):
    row = langfuse(*call)
    texts = {key: json.dumps(json.dumps(row.pop(key))) for key in ("input", "output")}
    names = {"traceId": "trace_id", "startTime": "start_time", "endTime": "end_time", "model": "provided_model_name"}
    return {names.get(key, key): value for key, value in row.items()} | texts | {"parent_observation_id": ""}


def langsmith(span, kind, name, given, returned, start, end):
    run = {
        "id": span,
        "trace_id": "t",
        "run_type": {"model": "llm", "tool": "tool"}[kind],
        "name": name,
        "inputs": given,
    }
    extra = {"metadata": {"ls_model_name": "gpt-4o", "usage_metadata": USAGE}}
    return run | {"outputs": {"output": returned}, "start_time": at(start), "end_time": at(end), "extra": extra}


def phoenix(span, kind, name, given, returned, start, end):
    attributes = {
        "input.value": json.dumps(given),
        "output.value": json.dumps(returned),
        "output.mime_type": "application/json",
    }
    attributes |= {"llm.model_name": "gpt-4o", "llm.token_count.prompt": 10, "llm.token_count.completion": 5}
    place = {"context": {"trace_id": "t", "span_id": span}, "start_time": at(start), "end_time": at(end)}
    return place | {"name": name, "span_kind": {"model": "LLM", "tool": "TOOL"}[kind], "attributes": attributes}


def phoenix_row(*call):
    span = phoenix(*call)
    flat = {f"{box}.{key}": value for box in ("context", "attributes") for key, value in span.pop(box).items()}
    said = (
        [{"message.role": it["role"], "message.content": it["content"]} for it in OPENING] if call[0] == "a" else None
    )
    return span | flat | {"attributes.llm.input_messages": said}


def mlflow(span, kind, name, given, returned, start, end):
    said = {"spanType": {"model": "CHAT_MODEL", "tool": "TOOL"}[kind], "spanInputs": given, "spanOutputs": returned}
    said |= {"llm.model": "gpt-4o", "chat.tokenUsage": USAGE}
    times = {"start_time_unix_nano": (1772355600 + start) * 10**9, "end_time_unix_nano": (1772355600 + end) * 10**9}
    attributes = {f"mlflow.{key}": json.dumps(value) for key, value in said.items()}
    return times | {"trace_id": "dHJhY2U=", "span_id": span * 4, "name": name, "attributes": attributes}


def protobuf(*call):
    """One request's body for each span, with MLflow's attributes."""
    span = mlflow(*call)
    span["attributes"] = [{"key": key, "value": {"stringValue": it}} for key, it in span["attributes"].items()]
    return ParseDict({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}, TracesData()).SerializeToString()


def each(write):
    return [write(*call) for call in CALLS]


def lines(write):
    return "\ufeff" + "\r\n\r\n".join(map(json.dumps, each(write)))


@pytest.mark.parametrize(
    ("name", "export"),
    [
        ("langfuse", {"trace": {"id": "t"}, "observations": each(langfuse)}),
        ("langfuse", {"data": each(langfuse)}),
        ("langfuse", lines(langfuse_row)),
        ("langsmith", lines(langsmith)),
        ("langsmith", {"id": "t", "run_type": "chain", "child_runs": each(langsmith)}),
        ("phoenix", {"data": each(phoenix)}),
        ("phoenix", lines(phoenix_row)),
        ("mlflow", {"info": {}, "data": {"spans": each(mlflow)}}),
        ("otel", b"".join(each(protobuf))),
    ],
    ids=lambda value: value if value in ("langfuse", "langsmith", "phoenix", "mlflow", "otel") else "",
)
def test_each_export_is_the_same_run(imported, name, export):
    run = imported(export)
    first, tool, last = run.steps
    assert (run.header.format, run.gaps, run.output) == (name, [], "Lost.")
    assert (first.name, first.facts["tokens"], last.args["messages"]) == ("gpt-4o", [10, 5], HISTORY)
    assert (tool.name, tool.args, tool.result) == ("lookup_order", {"order_id": "42"}, {"status": "lost"})


def langchain(kind, **fields):
    return {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "messages", kind], "kwargs": fields}


USE = {"id": "call_1", "name": "lookup_order"}


@pytest.mark.parametrize(
    ("given", "returned"),
    [
        ({"messages": [[langchain("SystemMessage", content="You help."), langchain("HumanMessage", content="Where?")]]},
         {"generations": [[{"message": langchain("AIMessageChunk", content="", tool_calls=[{**USE, "args": {"order_id": "42"}}])}]]}),
        ([*OPENING, {"role": "tool", "content": {"type": "function", "function": {"name": "lookup_order"}}}],
         {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [ASK]}}),
        ({"system": "You help.", "messages": OPENING[1:]}, [{"type": "tool_use", **USE, "input": {"order_id": "42"}}]),
        ({"input": "Where?"}, {"instructions": "You help.", "output": [{"type": "function_call", **USE, "arguments": '{"order_id": "42"}'}]}),
        ({"contents": [{"role": "user", "parts": [{"text": "Where?"}]}], "config": {"system_instruction": "You help."}},
         {"candidates": [{"content": {"role": "model", "parts": [{"function_call": {**USE, "args": {"order_id": "42"}}}]}}]}),
    ],
)  # fmt: skip
def test_the_conversation_is_found_in_what_any_client_was_given(given, returned):
    assert [message[:2] for message in payloads.request(given, returned)] == [
        ("system", "You help."),
        ("user", "Where?"),
    ]
    assert payloads.reply(returned).asks == (("call_1", "lookup_order", {"order_id": "42"}),)


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"PAR1\x15\x04", "Parquet, which this release does not read"),
        (gzip.compress(b"{}"), "gzip; unpack it first"),
        (b"".join(each(protobuf))[:-9], "is cut short"),
        (b"\x93NUMPY\xff\xfe", "a binary format that this release does not read"),
    ],
    ids=["parquet", "gzip", "cut", "binary"],
)
def test_a_form_that_is_not_read_is_named(imported, content, said):
    with pytest.raises(RunopsyError, match=said):
        imported(content)


def test_a_summary_takes_the_place_of_earlier_turns(imported):
    summary = {
        "observation": {"results": [{"content": "So far: lost."}]},
        "extra": {"context_management": {"boundary": "replace"}},
    }
    said = [
        ("system", "You help."),
        ("user", "Where?"),
        ("agent", "At the depot."),
        ("system", "Shortened."),
        ("agent", "Lost."),
    ]
    steps = [{"source": source, "message": text, **(summary if text == "Shortened." else {})} for source, text in said]
    sent = imported({"schema_version": "ATIF-v1.7", "steps": steps}).steps[-1].args["messages"]
    assert [message["content"] for message in sent] == ["You help.", "Shortened.", "So far: lost."]


@pytest.mark.parametrize(
    ("method", "path", "is_dropped"),
    [
        ("POST", "/api/3.0/mlflow/traces", True),
        ("PUT", "/api/2.0/mlflow-artifacts/artifacts/0/traces/tr-1/artifacts/traces.json", True),
        ("GET", "/version", True),
        ("POST", "/api/3.0/mlflow/traces/search", False),
        ("POST", "/api/2.0/mlflow/runs/create", False),
    ],
)
def test_mlflows_tracer_is_telemetry_and_its_other_calls_are_calls(method, path, is_dropped):
    request = method, f"http://mlflow.example{path}", {"user-agent": "mlflow-python-client/3.19.0"}, b"{}"
    assert (is_telemetry(*request, Sight()), is_telemetry(*request, sight_of(2))) == (is_dropped, False)
