"""Runs a coding agent without a terminal, and gives it one prompt after another.

A fork runs this file as a script inside its sandbox, so it imports nothing of ours. Its one argument is the port at
which the fork's owner answers, with a line of JSON each time: first the order, and then each prompt, or null.
"""

import json
import socket
import subprocess
import sys
import uuid
from collections.abc import Iterator
from typing import Any, TypedDict

Message = dict[str, Any]


class Order(TypedDict):
    agent: str
    argv: list[str]
    refused: list[str]
    """The ids of the calls that the person did not permit. Any other is permitted, since the sandbox holds it."""
    opening: list[Message]
    """For Claude Code, what its client sent before the first prompt. For Codex, the thread's settings."""
    echoes: bool
    """Whether the output is the agent's own stream, and not just its answers."""


class _Agent:
    def __init__(self, order: Order) -> None:
        self.order = order
        self.process = subprocess.Popen(order["argv"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def send(self, message: Message) -> None:
        assert self.process.stdin
        self.process.stdin.write(json.dumps(message).encode() + b"\n")
        self.process.stdin.flush()

    def messages(self) -> Iterator[Message]:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith(b"{"):
                yield json.loads(line)
        sys.exit(self.process.wait() or 1)

    def answer(self, prompt: str) -> bool:
        """Returns once the agent waits for another prompt. False if it ended with an error."""
        raise NotImplementedError


class _ClaudeCode(_Agent):
    def __init__(self, order: Order) -> None:
        super().__init__(order)
        for message in order["opening"]:
            self.send(message)

    def answer(self, prompt: str) -> bool:
        own, has_begun = str(uuid.uuid4()), False
        self.send({"type": "user", "uuid": own, "message": {"role": "user", "content": prompt}})
        for message in self.messages():
            kind = message.get("type")
            if kind == "control_request":
                self._decide(message)
            elif message.get("uuid") == own:  # A result before this is of a turn that a notice began.
                has_begun = True
            elif self.order["echoes"]:
                print(json.dumps(message), flush=True)
            if kind == "result" and has_begun:
                if not self.order["echoes"]:
                    print(message.get("result", ""), flush=True)
                return not message.get("is_error")
        return False

    def _decide(self, message: Message) -> None:
        request = message["request"]
        verdict: Message = {"behavior": "allow", "updatedInput": request.get("input")}
        if request.get("tool_use_id") in self.order["refused"] or request.get("tool_name") == "AskUserQuestion":
            verdict = {"behavior": "deny", "message": "The user is not here to answer."}
        response = verdict if request.get("subtype") == "can_use_tool" else {}
        answer = {"subtype": "success", "request_id": message["request_id"], "response": response}
        self.send({"type": "control_response", "response": answer})


class _Codex(_Agent):
    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._call("initialize", {"clientInfo": {"name": "codex_exec", "version": "0"}})
        self.send({"method": "initialized"})
        self._thread = self._call("thread/start", order["opening"][0])["thread"]["id"]

    def _call(self, method: str, parameters: Message) -> Any:
        self.send({"id": method, "method": method, "params": parameters})
        reply = next(message for message in self.messages() if message.get("id") == method)
        return reply["result"] if "result" in reply else sys.exit(f"codex: {reply.get('error')}")

    def answer(self, prompt: str) -> bool:
        self._call("turn/start", {"threadId": self._thread, "input": [{"type": "text", "text": prompt}]})
        said = ""
        for message in self.messages():
            method, about = message.get("method", ""), message.get("params") or {}
            if method and "id" in message:
                self._decide(message["id"], method, about)
            elif about.get("threadId") != self._thread:
                continue
            elif method == "item/completed" and about["item"]["type"] == "agentMessage":
                said = about["item"]["text"]
            elif method == "turn/completed":
                print(said, flush=True)
                return bool(about["turn"]["status"] == "completed")
        return False

    def _decide(self, number: object, method: str, about: Message) -> None:
        verdict = "decline" if about.get("itemId") in self.order["refused"] else "accept"
        if method.endswith("/requestApproval"):
            self.send({"id": number, "result": {"decision": verdict, "permissions": about.get("permissions", {})}})
        elif method.endswith("elicitation/request"):  # How it asks whether an MCP tool may run.
            self.send({"id": number, "result": {"action": verdict, "content": {}}})
        else:
            self.send({"id": number, "error": {"code": -32601, "message": "The user is not here to answer."}})


def main(port: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as owner, owner.makefile("rwb") as line:

        def ask() -> Any:
            line.write(b"\n")
            line.flush()
            return json.loads(line.readline() or "null")

        order: Order = ask()
        agent, went_well = {"claude": _ClaudeCode, "codex": _Codex}[order["agent"]](order), True
        while went_well and (prompt := ask()) is not None:
            went_well = agent.answer(prompt)
    return int(not went_well)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
