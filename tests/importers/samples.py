"""One small story in each format, written from the format's schema: look an order up, charge for it, reply."""

import json

ORDER, CHARGE = {"order_id": "42"}, {"order_id": "42", "cents": 499}
CALLS = [("a", "lookup_order", ORDER, "lost"), ("b", "charge_card", CHARGE, "charged")]
STORY = [(name, args, result) for _, name, args, result in CALLS]
TASK = "Order 42 never arrived, café"


def function(call_id, name, args):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}


def openai(calls=CALLS):
    messages = [{"role": "system", "content": "Help."}, {"role": "user", "content": TASK}]
    for call_id, name, args, result in calls:
        messages.append({"role": "assistant", "content": None, "tool_calls": [function(call_id, name, args)]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    return [*messages, {"role": "assistant", "content": "Replaced."}]


def anthropic(calls=CALLS):
    messages = [{"role": "user", "content": TASK}]
    for call_id, name, args, result in calls:
        messages.append(
            {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": name, "input": args}]}
        )
        messages.append(
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": result}]}
        )
    return [*messages, {"role": "assistant", "content": [{"type": "text", "text": "Replaced."}]}]


def gemini():
    contents = [{"role": "user", "parts": [{"text": TASK}]}]
    for _, name, args, result in CALLS:
        contents.append({"role": "model", "parts": [{"functionCall": {"name": name, "args": args}}]})
        contents.append({"role": "user", "parts": [{"functionResponse": {"name": name, "response": result}}]})
    return {"contents": [*contents, {"role": "model", "parts": [{"text": "Replaced."}]}]}


def responses():
    items = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": TASK}]}]
    for call_id, name, args, result in CALLS:
        items.append({"type": "reasoning", "summary": []})
        items.append({"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(args)})
        items.append({"type": "function_call_output", "call_id": call_id, "output": result})
    return [*items, {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Replaced."}]}]


def claude_code(messages=None, name="u", **more):
    return [
        {
            "type": m["role"],
            "uuid": f"{name}{n}",
            "parentUuid": f"{name}{n - 1}" if n else None,
            "message": {"id": f"{name}{n}", **m},
            **more,
        }
        for n, m in enumerate(messages or anthropic())
    ]


def codex():
    return [
        {"type": "session_meta", "payload": {"id": "s"}},
        *({"type": "response_item", "payload": item} for item in responses()),
    ]


def early_codex():
    return [
        {"id": "s", "timestamp": "2025-06-01T10:00:00Z", "instructions": None},
        {"record_type": "state"},
        *responses(),
    ]


def atif(calls=CALLS):
    steps = [{"source": "user", "message": TASK}]
    for call_id, name, args, result in calls:
        call = {"tool_call_id": call_id, "function_name": name, "arguments": args}
        results = [{"source_call_id": call_id, "content": [{"type": "text", "text": result}]}]
        steps.append({"source": "agent", "message": "", "tool_calls": [call], "observation": {"results": results}})
    steps.append({"source": "agent", "message": "Replaced."})
    numbered = [{"step_id": n, **step} for n, step in enumerate(steps, 1)]
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "shop", "version": "1"}, "steps": numbered}


def swe_agent():
    history = [{**m, "action": m["tool_calls"][0]["function"]["name"]} if m.get("tool_calls") else m for m in openai()]
    steps = [{"action": name, "observation": result} for _, name, _, result in CALLS]
    steps.append({"action": "", "observation": "", "response": "Replaced."})
    return {"environment": "main", "trajectory": steps, "history": history, "info": {}}


def mini_swe_agent():
    return {"info": {"model_stats": {}}, "messages": openai(), "trajectory_format": "mini-swe-agent-1.1"}


def openhands():
    events = [{"id": 0, "source": "user", "action": "message", "args": {"content": TASK}}]
    for call_id, name, args, result in CALLS:
        response = {"id": call_id, "choices": [{"message": {"tool_calls": [function(call_id, name, args)]}}]}
        metadata = {"function_name": name, "tool_call_id": call_id, "model_response": response}
        cause = len(events)
        events.append(
            {"id": cause, "source": "agent", "action": "call_tool_mcp", "args": {}, "tool_call_metadata": metadata}
        )
        events.append(
            {"id": cause + 1, "source": "agent", "cause": cause, "observation": "mcp", "content": result, "extras": {}}
        )
    return [*events, {"id": 9, "source": "agent", "action": "message", "args": {"content": "Replaced."}}]


def openhands_sdk():
    def said(source, role, text):
        return {
            "kind": "MessageEvent",
            "source": source,
            "llm_message": {"role": role, "content": [{"type": "text", "text": text}]},
        }

    events = [said("user", "user", TASK)]
    for call_id, name, args, result in CALLS:
        call, ids = (
            {"id": call_id, "name": name, "arguments": json.dumps(args)},
            {"tool_name": name, "tool_call_id": call_id},
        )
        events.append(
            {
                "kind": "ActionEvent",
                "source": "agent",
                "thought": [],
                "tool_call": call,
                "llm_response_id": call_id,
                **ids,
            }
        )
        events.append(
            {
                "kind": "ObservationEvent",
                "source": "environment",
                "observation": {"content": [{"type": "text", "text": result}]},
                **ids,
            }
        )
    return [*events, said("agent", "assistant", "Replaced.")]


def inspect():
    messages, events = [{"role": "user", "content": TASK}], []

    def generate(message):
        output = {"choices": [{"message": message}]}
        events.append(
            {"event": "model", "model": "m", "input": [], "input_refs": [[0, len(messages)]], "output": output}
        )
        messages.append(message)

    for call_id, name, args, result in CALLS:
        generate(
            {"role": "assistant", "content": "", "tool_calls": [{"id": call_id, "function": name, "arguments": args}]}
        )
        events.append(
            {"event": "tool", "id": call_id, "function": name, "arguments": args, "result": f"attachment://{call_id}"}
        )
        messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
    generate({"role": "assistant", "content": "Replaced."})
    events.append({"event": "span_begin", "id": "s", "type": "scorers"})
    events.append({**events[0], "span_id": "s", "model": "grader"})
    sample = {"id": 1, "epoch": 1, "messages": messages, "output": {}, "events": events}
    sample |= {"attachments": {call[0]: call[3] for call in CALLS}, "events_data": {"messages": messages}}
    return {"version": 2, "eval": {"task": "shop", "model": "m"}, "samples": [sample]}


def otlp(*attribute_sets, parents=(), trace="ab" * 16):
    spans = [
        {
            "traceId": trace,
            "spanId": f"{n:016x}",
            "parentSpanId": f"{dict(parents).get(n, 99):016x}",
            "name": "span",
            "startTimeUnixNano": str(10**18 + n * 10**6),
            "endTimeUnixNano": str(10**18 + n * 10**6 + 1000),
            "attributes": [
                {"key": k, "value": {"stringValue": v if isinstance(v, str) else json.dumps(v)}}
                for k, v in attributes.items()
            ],
        }
        for n, attributes in enumerate(attribute_sets, 1)
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}


def genai(tool_spans=True):
    messages, spans = [{"role": "user", "parts": [{"type": "text", "content": TASK}]}], []

    def chat(part):
        reply = {"role": "assistant", "parts": [part]}
        spans.append(
            {
                "gen_ai.operation.name": "chat",
                "gen_ai.input.messages": list(messages),
                "gen_ai.output.messages": [reply],
            }
        )
        messages.append(reply)

    for call_id, name, args, result in CALLS:
        chat({"type": "tool_call", "id": call_id, "name": name, "arguments": args})
        messages.append({"role": "tool", "parts": [{"type": "tool_call_response", "id": call_id, "response": result}]})
        spans += [
            {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id}
        ] * tool_spans
    chat({"type": "text", "content": "Replaced."})
    return otlp(*spans)


def openinference():
    asked = {
        "openinference.span.kind": "LLM",
        "llm.input_messages.0.message.role": "user",
        "llm.input_messages.0.message.content": TASK,
    }
    spans, prefix = [], "llm.output_messages.0.message.tool_calls.0.tool_call"
    for call_id, name, args, result in CALLS:
        spans.append(
            {**asked, f"{prefix}.id": call_id, f"{prefix}.function.name": name, f"{prefix}.function.arguments": args}
        )
        spans.append(
            {"openinference.span.kind": "TOOL", "tool.name": name, "input.value": args, "output.value": result}
        )
    return otlp(*spans, {**asked, "llm.output_messages.0.message.content": "Replaced."})


def gemini_cli(calls=CALLS):
    """As the log has it: a reply is written again when its calls are scheduled, and when they end."""
    lines = [{"sessionId": "s", "projectHash": "p"}, {"id": "u", "type": "user", "content": [{"text": TASK}]}]
    reply = {"type": "gemini", "content": "", "model": "m", "tokens": {"input": 10, "output": 4, "thoughts": 3}}
    for call_id, name, args, result in calls:
        call, message = {"id": call_id, "name": name, "args": args}, {**reply, "id": f"g-{call_id}"}
        answer = [{"functionResponse": {"id": call_id, "name": name, "response": {"output": result}}}]
        lines += [message, {"$set": {"lastUpdated": "2026-01-01T00:00:00Z"}}]
        lines.append({**message, "toolCalls": [{**call, "status": "scheduled"}]})
        lines.append({**message, "toolCalls": [{**call, "status": "success", "result": answer}]})
        lines.append({"id": f"r-{call_id}", "type": "user", "content": answer})
    return [*lines, {**reply, "id": "last", "content": "Replaced."}]


def early_gemini_cli():
    header, *lines = gemini_cli()
    messages = {line["id"]: line for line in lines if "id" in line and not line["id"].startswith("r-")}
    return {**header, "messages": list(messages.values())}


def opencode_message(message_id, role, *parts, **info):
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    return {"info": {"id": message_id, "role": role, "modelID": "m", **info}, "parts": parts}


def opencode(calls=CALLS, session="ses_1"):
    messages = [opencode_message("m0", "user", TASK)]
    counts = {"input": 6, "output": 3, "reasoning": 2, "cache": {"read": 4, "write": 0}}
    for call_id, name, args, result in calls:
        state = {"status": "completed", "input": args, "output": result, "metadata": {}}
        call = {"type": "tool", "tool": name, "callID": call_id, "state": state}
        parts = [{"type": "step-start"}, call, {"type": "step-finish", "tokens": counts}]
        messages.append(opencode_message(f"m{len(messages)}", "assistant", *parts))
    return {"info": {"id": session}, "messages": [*messages, opencode_message("m9", "assistant", "Replaced.")]}


def jaeger(document=None):
    def converted(span):
        tags = [{"key": pair["key"], "value": next(iter(pair["value"].values()))} for pair in span["attributes"]]
        start, end = (int(span[f"{edge}TimeUnixNano"]) for edge in ("start", "end"))
        parents = [span["parentSpanId"]] if span.get("parentSpanId") else []
        links = [{"refType": "CHILD_OF", "traceID": span["traceId"], "spanID": parent} for parent in parents]
        place = {"traceID": span["traceId"], "spanID": span["spanId"], "references": links}
        return {
            **place,
            "operationName": span["name"],
            "startTime": start // 1000,
            "duration": (end - start) // 1000,
            "tags": tags,
        }

    spans = (document or genai())["resourceSpans"][0]["scopeSpans"][0]["spans"]
    return {"data": [{"traceID": spans[0]["traceId"], "spans": list(map(converted, spans)), "processes": {}}]}


SAMPLES = {
    "gemini-cli": ("gemini-cli", gemini_cli()),
    "early-gemini-cli": ("gemini-cli", early_gemini_cli()),
    "opencode": ("opencode", opencode()),
    "jaeger": ("jaeger", jaeger()),
    "openai": ("messages", openai()),
    "anthropic": ("messages", {"system": "Help.", "messages": anthropic()}),
    "gemini": ("messages", gemini()),
    "responses": ("messages", responses()),
    "claude-code": ("claude-code", claude_code()),
    "codex": ("codex", codex()),
    "early-codex": ("codex", early_codex()),
    "atif": ("atif", atif()),
    "swe-agent": ("swe-agent", swe_agent()),
    "mini-swe-agent": ("swe-agent", mini_swe_agent()),
    "openhands": ("openhands", openhands()),
    "openhands-sdk": ("openhands", openhands_sdk()),
    "inspect": ("inspect", inspect()),
    "genai": ("otel", genai()),
    "genai-without-tool-spans": ("otel", genai(False)),
    "openinference": ("otel", openinference()),
}


def as_lines(records):
    return "".join(
        json.dumps(record, ensure_ascii=False) + "\n"
        for record in (records if isinstance(records, list) else [records])
    )


def tools(run):
    return [(step.name, step.args, step.result) for step in run.steps if step.kind == "tool"]


def essence(run):
    return [(step.index, step.parent, step.kind, step.name, step.status, step.args, step.result) for step in run.steps]
