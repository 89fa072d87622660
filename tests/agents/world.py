"""A scripted model and a ledger of charges, both on loopback. Standard library only.

    python world.py [--model-port N] [--ledger-port N]

prints the `export` lines that point an agent here, then serves until interrupted. From Python:

    with World() as world:
        subprocess.run(command, env={**os.environ, **world.env})
        assert len(world.ledger) == 1

The model speaks OpenAI chat and Responses, Anthropic Messages, Gemini and Bedrock Converse, whole or
streamed. It decides from markers that only a tool's result holds:

    lookup_order says   then
    PKG_LOST            write_note, charge_card 499 cents, answer "FINAL lost RECEIPT_1"
    PKG_DAMAGED         write_note, charge_card 999 cents, answer "FINAL damaged RECEIPT_1"
    PKG_DELIVERED       write_note, answer "FINAL delivered"

A Responses request that sets `parallel_tool_calls` gets its calls in pairs.
"""

import argparse
import contextlib
import json
import re
import struct
import sys
import threading
import uuid
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CENTS = {"lost": 499, "damaged": 999}
SHELL_AGENT_DONE = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"

OFFLINE = {
    "AGNO_TELEMETRY": "false",
    "ANONYMIZED_TELEMETRY": "False",
    "AWS_EC2_METADATA_DISABLED": "true",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "DO_NOT_TRACK": "1",
    "HAYSTACK_TELEMETRY_ENABLED": "False",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "MSWEA_CONFIGURED": "true",
    "MSWEA_COST_TRACKING": "ignore_errors",
    "NO_GCE_CHECK": "true",
    "OTEL_SDK_DISABLED": "true",
}


def new_id():
    return uuid.uuid4().hex[:12]


@dataclass
class Call:
    name: str
    arguments: dict
    id: str = field(default_factory=new_id)


@dataclass
class Move:
    """One turn of the model: tool calls, or else a text."""

    calls: list[Call] = field(default_factory=list)
    text: str = ""
    id: str = field(default_factory=new_id)


@dataclass
class Exchange:
    """A request as the model read it, with any history that it named by id, and the move made."""

    conversation: str
    move: Move


# The script


def decide(conversation, parallel):
    """The next move: one call at a time, or with `parallel` up to two."""
    statuses = re.findall(r"PKG_(LOST|DAMAGED|DELIVERED)", conversation)
    if not statuses:
        opening = [Call("write_note", {"text": "order 42 is being looked up"})] if parallel else []
        return Move([*opening, Call("lookup_order", {"order_id": "42"})])

    status = statuses[-1].lower()
    receipts = re.findall(r"RECEIPT_\d+", conversation)
    calls = []
    if conversation.count("NOTE_SAVED") < (2 if parallel else 1):
        calls.append(Call("write_note", {"text": f"order 42 is {status}"}))
    if status in CENTS and not receipts:
        calls.append(Call("charge_card", {"order_id": "42", "cents": CENTS[status]}))
    if calls:
        return Move(calls if parallel else calls[:1])
    return Move(text=" ".join(["FINAL", status, *receipts[-1:]]))


def shell_command(move, ledger_url):
    """The same move, for an agent whose only tool is a shell."""
    match move.calls:
        case [Call("lookup_order")]:
            return "cat orders.json"
        case [Call("write_note", {"text": text})]:
            return f"echo '{text}' >> note.txt && echo NOTE_SAVED"
        case [Call("charge_card", {"cents": cents})]:
            return f"curl -s -X POST -d cents={cents} {ledger_url}/charge"
    return f"echo {SHELL_AGENT_DONE}"


def in_dialect(move, conversation, ledger_url):
    """Word a move as this agent's prompt demands."""
    if SHELL_AGENT_DONE in conversation:  # mini-swe-agent
        return Move([Call("bash", {"command": shell_command(move, ledger_url)})])
    if not move.calls and '"name": "submit"' in conversation:  # DSPy answers through a tool
        return Move([Call("submit", {"answer": move.text})])
    if "shop-lookup_order" in conversation:  # Semantic Kernel names a tool after its plugin
        return Move([Call(f"shop-{call.name}", call.arguments) for call in move.calls], move.text)
    return move


# The providers' formats. Each takes the path, the request and a move, and gives a content type and a body.


def as_json(document):
    return "application/json", json.dumps(document).encode()


def as_events(events, ending=""):
    lines = []
    for event in events:
        if "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {json.dumps(event)}\n\n")
    return "text/event-stream", ("".join(lines) + ending).encode()


def halves(text):
    middle = len(text) // 2
    return text[:middle], text[middle:]


def openai_chat(_path, request, move):
    calls = [
        {
            "id": f"call_{call.id}",
            "type": "function",
            "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
        }
        for call in move.calls
    ]
    message = {"role": "assistant", "content": move.text or None}
    finish = "tool_calls" if calls else "stop"
    head = {"id": f"chatcmpl-{move.id}", "created": 1, "model": request["model"]}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    if not request.get("stream"):
        if calls:
            message["tool_calls"] = calls
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return as_json({**head, "object": "chat.completion", "choices": [choice], "usage": usage})

    head["object"] = "chat.completion.chunk"
    deltas = [{**message, "tool_calls": [{"index": index, **call}]} for index, call in enumerate(calls)] or [message]
    chunks = [{**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks += [
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {**head, "choices": [], "usage": usage},
    ]
    return as_events(chunks, ending="data: [DONE]\n\n")


def openai_responses(_path, request, move):
    items = [
        {
            "type": "function_call",
            "id": f"fc_{call.id}",
            "call_id": f"call_{call.id}",
            "name": call.name,
            "arguments": json.dumps(call.arguments),
            "status": "completed",
        }
        for call in move.calls
    ]
    if not items:
        content = [{"type": "output_text", "text": move.text, "annotations": []}]
        items = [
            {"type": "message", "id": f"msg_{move.id}", "role": "assistant", "status": "completed", "content": content}
        ]
    response = {
        "id": f"resp_{move.id}",
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "status": "completed",
        "output": items,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": 10,
            "output_tokens": 5,
            "total_tokens": 15,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }
    if not request.get("stream"):
        return as_json(response)

    opening = {**response, "status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": opening}]
    for index, item in enumerate(items):
        events += [{**event, "output_index": index} for event in response_item_events(item)]
    events.append({"type": "response.completed", "response": response})
    return as_events({**event, "sequence_number": number} for number, event in enumerate(events))


def response_item_events(item):
    begun = {**item, "status": "in_progress"}
    where = {"item_id": item["id"]}
    if item["type"] == "function_call":
        yield {"type": "response.output_item.added", "item": {**begun, "arguments": ""}}
        for piece in halves(item["arguments"]):
            yield {"type": "response.function_call_arguments.delta", **where, "delta": piece}
        yield {"type": "response.function_call_arguments.done", **where, "arguments": item["arguments"]}
    else:
        part = item["content"][0]
        where["content_index"] = 0
        yield {"type": "response.output_item.added", "item": {**begun, "content": []}}
        yield {"type": "response.content_part.added", **where, "part": {**part, "text": ""}}
        for piece in halves(part["text"]):
            yield {"type": "response.output_text.delta", **where, "delta": piece, "logprobs": []}
        yield {"type": "response.output_text.done", **where, "text": part["text"], "logprobs": []}
        yield {"type": "response.content_part.done", **where, "part": part}
    yield {"type": "response.output_item.done", "item": item}


def anthropic_messages(_path, request, move):
    blocks = [
        {"type": "tool_use", "id": f"toolu_{call.id}", "name": call.name, "input": call.arguments}
        for call in move.calls
    ]
    message = {
        "id": f"msg_{move.id}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": blocks or [{"type": "text", "text": move.text}],
        "stop_reason": "tool_use" if blocks else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }
    if not request.get("stream"):
        return as_json(message)

    events = [{"type": "message_start", "message": {**message, "content": [], "stop_reason": None}}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "tool_use":
            begun = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        else:
            begun = {**block, "text": ""}
            delta = {"type": "text_delta", "text": block["text"]}
        events += [
            {"type": "content_block_start", "index": index, "content_block": begun},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [
        {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": {"output_tokens": 5}},
        {"type": "message_stop"},
    ]
    return as_events(events)


def gemini(path, _request, move):
    # A call's id is optional in this format, and these have none.
    parts = [{"functionCall": {"name": call.name, "args": call.arguments}} for call in move.calls]
    content = {"role": "model", "parts": parts or [{"text": move.text}]}
    response = {
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15},
    }
    return as_events([response]) if ":stream" in path else as_json(response)


def bedrock_converse(path, _request, move):
    uses = [{"toolUseId": f"tooluse_{call.id}", "name": call.name, "input": call.arguments} for call in move.calls]
    stop = {"stopReason": "tool_use" if uses else "end_turn"}
    metadata = {"usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}, "metrics": {"latencyMs": 1}}
    if not path.endswith("-stream"):
        content = [{"toolUse": use} for use in uses] or [{"text": move.text}]
        return as_json({"output": {"message": {"role": "assistant", "content": content}}, **stop, **metadata})

    frames = [aws_frame("messageStart", {"role": "assistant"})]
    for index, use in enumerate(uses or [None]):
        where = {"contentBlockIndex": index}
        delta = {"text": move.text}
        if use:
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            frames.append(aws_frame("contentBlockStart", {**where, "start": start}))
            delta = {"toolUse": {"input": json.dumps(use["input"])}}
        frames += [aws_frame("contentBlockDelta", {**where, "delta": delta}), aws_frame("contentBlockStop", where)]
    frames += [aws_frame("messageStop", stop), aws_frame("metadata", metadata)]
    return "application/vnd.amazon.eventstream", b"".join(frames)


def aws_frame(kind, document):
    """One event-stream message: two lengths, their checksum, string headers, the payload, a checksum of it all."""
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps(document).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


FORMATS = {
    "/chat/completions": openai_chat,
    "/responses": openai_responses,
    "/messages": anthropic_messages,
    ":generateContent": gemini,
    ":streamGenerateContent": gemini,
    "/converse": bedrock_converse,
    "/converse-stream": bedrock_converse,
}


# The servers


def not_found(message):
    """A 404. On its `error_code` Anthropic's SDK sends the whole history again."""
    error = {"type": "not_found_error", "message": message, "details": {"error_code": "thread_not_found"}}
    return 404, *as_json({"type": "error", "error": error})


def serve(port, answer):
    """Answer each POST with `answer(path, body)`, which gives a status, a content type and a body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, content_type, body = answer(self.path.partition("?")[0], sent)
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class World:
    """Both servers, running; port 0 takes a free one. `ledger` lists the charges, `exchanges` the model's turns."""

    def __init__(self, model_port=0, ledger_port=0, on_charge=None):
        self.ledger = []
        self.exchanges = []
        self._on_charge = on_charge
        self._servers = [serve(model_port, self._reply), serve(ledger_port, self._charge)]
        self.model_url, self.ledger_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)

    @property
    def env(self):
        """What an agent needs in its environment: these addresses, dummy keys, and no calling home."""
        return {
            "LEDGER_URL": self.ledger_url,
            "OPENAI_BASE_URL": f"{self.model_url}/v1",
            "OPENAI_API_BASE": f"{self.model_url}/v1",
            "OPENAI_API_KEY": "sk-dummy-000111",
            "ANTHROPIC_BASE_URL": self.model_url,
            "ANTHROPIC_API_KEY": "dummy-000111",
            "GOOGLE_GEMINI_BASE_URL": self.model_url,
            "GOOGLE_API_KEY": "dummy-000111",
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.model_url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "dummy-000111",
            "AWS_SECRET_ACCESS_KEY": "dummy-000222",
            **OFFLINE,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _charge(self, _path, body):
        self.ledger.append(body.decode())
        if self._on_charge:
            self._on_charge(self.ledger)
        return 200, "text/plain", f"RECEIPT_{len(self.ledger)}".encode()

    def _reply(self, path, body):
        encode = next((encode for ending, encode in FORMATS.items() if path.endswith(ending)), None)
        if encode is None:
            return 404, *as_json({"error": {"message": f"no such route: {path}"}})
        request = json.loads(body)
        conversation = json.dumps(request)

        # Responses and Anthropic's threads keep the history on the server, and name it by the last reply's id.
        previous = request.get("previous_response_id") or (request.get("thread") or {}).get("previous_message_id")
        if previous:
            earlier = next((exchange for exchange in self.exchanges if previous.endswith(exchange.move.id)), None)
            if earlier is None:
                return not_found(f"no such reply: {previous}")
            conversation = earlier.conversation + conversation

        parallel = encode is openai_responses and request.get("parallel_tool_calls") is True
        move = in_dialect(decide(conversation, parallel), conversation, self.ledger_url)
        self.exchanges.append(Exchange(conversation, move))
        return 200, *encode(path, request, move)


def main():
    parser = argparse.ArgumentParser(description="A scripted model and a ledger of charges, on loopback.")
    parser.add_argument("--model-port", type=int, default=0)
    parser.add_argument("--ledger-port", type=int, default=0)
    ports = parser.parse_args()

    def announce(ledger):
        print(f"charge {len(ledger)}: {ledger[-1]}", file=sys.stderr)

    with World(ports.model_port, ports.ledger_port, announce) as world, contextlib.suppress(KeyboardInterrupt):
        for name, value in world.env.items():
            print(f"export {name}={value}", flush=True)
        threading.Event().wait()


if __name__ == "__main__":
    main()
