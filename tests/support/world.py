"""A loopback server that stands for the outside world: a ledger, a few reads, and a scripted model.

The model is a stand-in for a hosted one. It speaks OpenAI Chat Completions and Responses, Anthropic
Messages, and Gemini.
"""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def tool_results(request):
    """The text of each tool result in a model request, in any protocol."""
    items = request["input"] if isinstance(request.get("input"), list) else []
    results = [item["output"] for item in items if str(item.get("type")).endswith("_call_output")]
    parts = [part for content in request.get("contents", ()) for part in content["parts"]]
    results += [json.dumps(part["functionResponse"]["response"]) for part in parts if "functionResponse" in part]
    for message in request.get("messages", ()):
        if message["role"] == "tool":
            results.append(message["content"])
        elif isinstance(message.get("content"), list):
            results += [block["content"] for block in message["content"] if block.get("type") == "tool_result"]
    return results


def shop_brain(request):
    """Looks an order up, and charges for a replacement if it is lost."""
    results = tool_results(request)
    if not results:
        return [("lookup_order", {"order_id": "42"})]
    if "lost" not in str(results[0]):
        return "It was delivered."
    return [("charge_card", {"order_id": "42", "cents": 499})] if len(results) == 1 else "Replaced."


def _usage(request):
    """A brain makes an agent compact its conversation by setting `reported_tokens`."""
    return {"input_tokens": request.get("reported_tokens", 100), "output_tokens": 10}


def _chat(move, request, number):
    text, calls = (move, []) if isinstance(move, str) else (None, move)
    calls = [
        {
            "index": i,
            "id": f"call_{number}_{i}",
            "type": "function",
            "function": {"name": n, "arguments": json.dumps(a)},
        }
        for i, (n, a) in enumerate(calls)
    ]
    base = {"id": f"chat-{number}", "created": 1, "model": request["model"]}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    finish = "tool_calls" if calls else "stop"
    if not request.get("stream"):
        message = {"role": "assistant", "content": text, **({"tool_calls": calls} if calls else {})}
        choices = [{"index": 0, "message": message, "finish_reason": finish}]
        return {**base, "object": "chat.completion", "choices": choices, "usage": usage}
    deltas = [{"tool_calls": calls}] if calls else [{"content": text[i : i + 5]} for i in range(0, len(text), 5)]
    choices = [{"index": 0, "delta": {"role": "assistant", **delta}} for delta in deltas]
    events = [{**base, "object": "chat.completion.chunk", "choices": [choice]} for choice in choices]
    events.append({**events[0], "choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage})
    return [f"data: {json.dumps(event)}\n\n".encode() for event in events] + [b"data: [DONE]\n\n"]


def _anthropic(move, request, number):
    blocks = [{"type": "text", "text": move}]
    if not isinstance(move, str):
        blocks = [
            {"type": "tool_use", "id": f"use_{number}_{i}", "name": n, "input": a} for i, (n, a) in enumerate(move)
        ]
    stop = "end_turn" if isinstance(move, str) else "tool_use"
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": request["model"]}
    message |= {"content": blocks, "stop_reason": stop, "usage": _usage(request)}
    if not request.get("stream"):
        return message
    events = [{"type": "message_start", "message": {**message, "content": []}}]
    for index, block in enumerate(blocks):
        empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": block.get("text")}
        if block["type"] == "tool_use":
            empty, delta = (
                {**block, "input": {}},
                {"type": "input_json_delta", "partial_json": json.dumps(block["input"])},
            )
        events.append({"type": "content_block_start", "index": index, "content_block": empty})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}})
    events.append({"type": "message_stop"})
    return [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]


def _responses_call(name, arguments):
    if isinstance(arguments, str):
        return {"type": "custom_tool_call", "name": name, "input": arguments}
    namespace, _, name = name.rpartition("/")
    return {"type": "function_call", "name": name, "arguments": json.dumps(arguments)} | (
        {"namespace": namespace} if namespace else {}
    )


def _responses(move, request, number):
    if isinstance(move, str):
        content = [{"type": "output_text", "text": move, "annotations": []}]
        items = [{"type": "message", "id": f"msg_{number}", "role": "assistant", "content": content}]
    else:
        ids = [{"id": f"fc_{number}_{i}", "call_id": f"call_{number}_{i}"} for i in range(len(move))]
        items = [{**_responses_call(name, arguments), **ids[i]} for i, (name, arguments) in enumerate(move)]
    items = [{**item, "status": "completed"} for item in items]
    usage = _usage(request)
    usage["total_tokens"] = sum(usage.values())
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}}
    response = {
        "id": f"resp_{number}",
        "object": "response",
        "created_at": 1,
        "model": request["model"],
        "usage": usage,
    }
    response |= {
        "status": "completed",
        "output": items,
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
    }
    if not request.get("stream"):
        return response
    events = [{"type": "response.created", "response": {**response, "output": []}}]
    for stage in ("added", "done"):
        events += [
            {"type": f"response.output_item.{stage}", "output_index": i, "item": item} for i, item in enumerate(items)
        ]
    events.append({"type": "response.completed", "response": response})
    return [
        f"event: {e['type']}\ndata: {json.dumps({**e, 'sequence_number': n})}\n\n".encode()
        for n, e in enumerate(events)
    ]


def _gemini(move, request, number):
    parts = [{"text": move}] if isinstance(move, str) else [{"functionCall": {"name": n, "args": a}} for n, a in move]
    candidate = {"content": {"role": "model", "parts": parts}, "finishReason": "STOP"}
    document = {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 100, "candidatesTokenCount": 10}}
    return [f"data: {json.dumps(document)}\r\n\r\n".encode()] if request["stream"] else document


PROTOCOLS = {
    "/chat/completions": _chat,
    "/responses": _responses,
    "/v1/messages": _anthropic,
    "enerateContent": _gemini,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def read_body(self):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def serve(self):
        world, self.body = self.server, self.read_body()
        path = self.path.partition("?")[0]
        world.requests.append((self.command, self.path))
        world.on_request(self)
        if path in world.routes:
            return world.routes[path](self)
        if speak := next((speak for ending, speak in PROTOCOLS.items() if path.endswith(ending)), None):
            request = json.loads(self.body)
            if speak is _gemini:
                request |= {"model": path.rpartition("/")[2].partition(":")[0], "stream": "stream" in path}
            world.model_requests.append(request)
            reply = speak(world.brain(request), request, len(world.model_requests))
            return self.stream(reply) if isinstance(reply, list) else self.reply(reply)
        if self.command in ("GET", "HEAD"):
            return self.reply(world.reads.get(path, {"path": self.path}))
        world.ledger.append((path, self.body))
        return self.reply({"id": len(world.ledger)})

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_PATCH = serve

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, chunks, content_type="text/event-stream"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            time.sleep(self.server.pause)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *args):
        pass


class World(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.ledger, self.requests, self.model_requests = [], [], []
        self.routes, self.reads = {}, {"/orders/42": {"status": "lost"}}
        self.brain, self.pause = shop_brain, 0
        self.on_request = lambda handler: None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request, client_address):
        pass  # Tests hang up on purpose.

    def stop(self):
        self.shutdown()
        self.server_close()
