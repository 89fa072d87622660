"""Bedrock's Converse on the test server. It checks each signature by AWS's published steps, without botocore."""

import hashlib
import hmac
import json
import re
import struct
import zlib
from urllib.parse import quote

SECRET = "dummy-secret-000222"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "dummy-000111",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_SESSION_TOKEN": "dummy-session-000333",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
}


def is_signed(request):
    found = re.search(r"Credential=[^/]+/(\S+), SignedHeaders=(\S+), Signature=(\w+)", request.headers["Authorization"])
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = "\n".join(("POST", quote(request.path), "", headers, names, hashlib.sha256(request.body).hexdigest()))
    digest = hashlib.sha256(canonical.encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in (*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['X-Amz-Date']}\n{scope}\n{digest}"):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


def _frame(kind, document):
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(k)]) + k.encode() + struct.pack(">BH", 7, len(v)) + v.encode() for k, v in fields.items()
    )
    payload = json.dumps(document).encode()
    lengths = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = lengths + struct.pack(">I", zlib.crc32(lengths)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


def converse(request):
    if not is_signed(request):
        return request.reply({"message": "The signature does not match."}, 403)
    world, asked = request.server, json.loads(request.body)
    world.model_requests.append({**asked, "path": request.path})
    blocks = [block for message in asked["messages"] for block in message["content"]]
    results = [block["toolResult"]["content"][0]["text"] for block in blocks if "toolResult" in block]
    move = world.brain({"messages": [{"role": "tool", "content": result} for result in results]})
    use = None if isinstance(move, str) else {"toolUseId": f"use{len(world.model_requests)}", "name": move[0][0]}
    stop, usage = {"stopReason": "tool_use" if use else "end_turn"}, {"usage": {"inputTokens": 9, "outputTokens": 3}}
    if not request.path.endswith("-stream"):
        content = {"toolUse": {**use, "input": move[0][1]}} if use else {"text": move}
        return request.reply({"output": {"message": {"role": "assistant", "content": [content]}}, **stop, **usage})
    delta = {"toolUse": {"input": json.dumps(move[0][1])}} if use else {"text": move}
    events = [
        ("messageStart", {"role": "assistant"}),
        *([("contentBlockStart", {"contentBlockIndex": 0, "start": {"toolUse": use}})] if use else []),
        ("contentBlockDelta", {"contentBlockIndex": 0, "delta": delta}),
        ("contentBlockStop", {"contentBlockIndex": 0}),
        ("messageStop", stop),
        ("metadata", usage),
    ]
    return request.stream([_frame(*event) for event in events], "application/vnd.amazon.eventstream")
