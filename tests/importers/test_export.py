import base64
import json

import pytest
from google.protobuf import json_format
from openai.types.chat import ChatCompletionMessageParam
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from pydantic import TypeAdapter

import runopsy_replay as rr
from runopsy_adapter.exporters import atif, messages, otlp
from runopsy_adapter.importers.files import find_traces, import_file
from runopsy_core.errors import RunopsyError
from runopsy_core.secrets.redaction import Redactor
from tests.importers import samples
from tests.importers.samples import STORY, essence, tools
from tests.support.programs import shared_file

EXPORTERS = {"otlp": otlp.export, "atif": atif.export, "messages": messages.export}
MESSAGES = TypeAdapter(list[ChatCompletionMessageParam])


def check_otlp(document):
    document = json.loads(json.dumps(document))
    # OTLP JSON departs from protobuf's mapping in one way: ids are hex, not base64.
    for span in document["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
    spans = json_format.ParseDict(document, ExportTraceServiceRequest()).resource_spans[0].scope_spans[0].spans
    ids = {span.span_id for span in spans}
    assert len(ids) == len(spans) and all(span.parent_span_id in ids for span in spans[1:])
    assert all(
        (len(s.trace_id), len(s.span_id)) == (16, 8) and s.start_time_unix_nano < s.end_time_unix_nano for s in spans
    )


def check_messages(document):
    for message in MESSAGES.validate_python(document):
        list(message.get("tool_calls", ()))  # The SDK's types check these lazily.


def check_atif(document):
    """The rules of Harbor's validator. Harbor needs Python 3.12, so benchmarks/check_atif.py runs the real one."""
    assert [step["step_id"] for step in document["steps"]] == list(range(1, len(document["steps"]) + 1))
    for step in document["steps"]:
        ids = {call["tool_call_id"] for call in step.get("tool_calls", ())}
        assert all(result["source_call_id"] in ids for result in step.get("observation", {}).get("results", ()))
        assert step["source"] == "agent" or not step.keys() & {"tool_calls", "metrics", "model_name"}


CHECKS = {"otlp": check_otlp, "atif": check_atif, "messages": check_messages}


def as_text(calls):
    return [
        (name, args, result if isinstance(result, str) else json.dumps(result, ensure_ascii=False))
        for name, args, result in calls
    ]


AGENT = """
import openai

@rr.tool(effect="read")
def lookup_order(order_id):
    return {"status": "lost"}

@rr.tool(effect="external")
def charge_card(order_id, cents):
    return post("/charges", cents=cents)

@rr.tool
def get_weather():
    raise TimeoutError("slow")

@rr.agent
def main():
    messages = [{"role": "user", "content": "Order 42"}]
    while (reply := openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message).tool_calls:
        messages.append(reply.model_dump(exclude_none=True))
        for call in reply.tool_calls:
            result = globals()[call.function.name](**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": json.dumps(result)})
    try:
        get_weather()
    except TimeoutError:
        return reply.content
"""


def test_a_recorded_run_and_its_fork_come_back_from_each_format(here, imported):
    run = here.record(AGENT)
    fork = here.fork("--at", "2", "--result", '{"status": "delivered"}')
    assert {step.kind for step in run.steps} == {"model", "tool", "http"}
    for name, check in CHECKS.items():
        check(document := json.loads(here.cli("export", run.id, "--format", name).stdout))
        back = imported(document)
        assert (essence(back), back.status, back.output) == (essence(run), "ok", "Replaced.")
        assert essence(imported(EXPORTERS[name](fork, True))) == essence(fork)
        check(bare := EXPORTERS[name](run, False))
        assert as_text(tools(imported(bare))) == as_text(tools(run))
    assert here.json("export", run.id, "-o", "out.json", "--bare")["file"] == "out.json"
    assert "runopsy.run" not in (here.folder / "out.json").read_text()


@pytest.mark.parametrize("name", EXPORTERS)
def test_every_public_sample_comes_back(here, imported, name):
    for path in find_traces(shared_file("data/traces")):
        if path.name != "commands.jsonl":
            run = here.load(import_file(here.store, path).runs[0])
            CHECKS[name](document := EXPORTERS[name](run, True))
            assert essence(imported(document)) == essence(run), path
            bare = imported(EXPORTERS[name](run, False))
            assert [call[:2] for call in tools(bare)] == [call[:2] for call in tools(run)], path


@pytest.mark.parametrize("name", EXPORTERS)
def test_an_edit_of_an_exported_file_counts(imported, name):
    text = json.dumps(EXPORTERS[name](imported(samples.openai()), True))
    assert tools(imported(text.replace('"charged"', '"declined"', 1))) == [STORY[0], (*STORY[1][:2], "declined")]


def test_a_file_cannot_declare_a_tool_harmless_or_be_from_the_future(imported):
    document = atif.export(imported(samples.openai()), True)
    document["extra"]["runopsy"]["steps"][3]["effect"] = "read"
    assert rr.plan(imported(document), at=1).steps[3].action == "block"
    document["extra"]["runopsy"]["version"] = 2
    with pytest.raises(RunopsyError, match="version 2"):
        imported(document)


@pytest.mark.parametrize(
    ("url", "shape", "operation", "provider"),
    [
        ("https://api.openai.com/v1/embeddings", "auxiliary", "embeddings", "openai"),
        ("https://shop.openai.azure.com/openai/chat/completions?v=1", "openai-chat", "chat", "azure.ai.openai"),
        ("http://gateway/v1/messages", "anthropic-messages", "chat", "anthropic"),
        ("http://gateway/v1beta/models/m:generateContent", "gemini", "generate_content", "gcp.gemini"),
    ],
)
def test_a_model_span_names_its_provider_and_operation(here, url, shape, operation, provider):
    writer = here.store.create_run("agent", Redactor())
    writer.write(
        {"t": "call", "i": 1, "k": "model", "n": "m", "a": 0, "t0": 0, "args": {"url": url}, "m": {"shape": shape}}
    )
    writer.close()
    span = otlp.export(here.load(writer.id), False)["resourceSpans"][0]["scopeSpans"][0]["spans"][1]
    fields = {pair["key"]: pair["value"].get("stringValue") for pair in span["attributes"]}
    assert (span["name"], fields["gen_ai.operation.name"]) == (f"{operation} m", operation)
    assert fields["gen_ai.provider.name"] == provider
