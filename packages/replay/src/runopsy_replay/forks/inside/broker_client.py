"""The fork's end of the line to its parent."""

import json
import os
import signal
import socket
import threading
from typing import Any

from runopsy_adapter import calls
from runopsy_replay.forks.protocol import Message, Watch


class BrokerClient:
    def __init__(self, path: str) -> None:
        self._path = path

    def request(self, message: Message) -> tuple[Any, list[int]]:
        """The parent's reply, and any descriptors that came with it. Raises the parent's `OSError`."""
        with calls.unrecorded(), socket.socket(socket.AF_UNIX) as line:
            line.settimeout(None)
            line.connect(self._path)
            line.sendall(json.dumps(message).encode() + b"\n")
            first, descriptors, _, _ = socket.recv_fds(line, 1, 1)
            with line.makefile("rb") as rest:
                reply = json.loads(first + rest.read() or '{"errno": 32, "error": "runopsy has gone", "type": ""}')
        if "errno" in reply:
            kind = {"gaierror": socket.gaierror, "TimeoutError": TimeoutError}.get(reply["type"], OSError)
            raise kind(reply["errno"], reply["error"])
        return reply["result"], descriptors

    def die_with_parent(self) -> None:
        """Without the sandbox, nothing else ends a fork whose parent was killed."""

        def watch() -> None:
            try:
                self.request(Watch(op="watch"))
            finally:
                os.killpg(0, signal.SIGKILL)

        with calls.unrecorded():
            threading.Thread(target=watch, name="runopsy-watch", daemon=True).start()
