"""The recorder over a writer in memory, which leaves redaction and storing until a failure asks for them."""

import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, cast

import orjson

from runopsy_adapter.recorder import Recorder
from runopsy_core.journal import Event
from runopsy_core.redaction import PLACEHOLDER
from runopsy_core.trees import Tree
from runopsy_core.writer import RunWriter

EVENT_BYTES = 700
"""What Python spends on an event besides its payload, generously."""
_PAYLOADS = {"call": "args", "done": "r", "value": "v"}


class Budget:
    """The bytes that all of a process's buffers may hold together."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = self.peak = 0
        self._lock = threading.RLock()  # A buffer may be collected, and give its bytes back, at any moment.

    def take(self, size: int) -> bool:
        with self._lock:
            if self.used + size > self.limit:
                return False
            self.used += size
            if self.used > self.peak:
                self.peak = self.used
            return True

    def give_back(self, size: int) -> None:
        with self._lock:
            self.used -= size


class LaterRedactor:
    """Changes nothing, and remembers the secrets that the real redactor must be told of."""

    count = 0

    def __init__(self) -> None:
        self.secrets: set[str] = set()

    def learn(self, secret: str, placeholder: str = PLACEHOLDER) -> None:
        self.secrets.add(secret)

    def learn_environment(self, environment: Mapping[str, str]) -> None:
        pass

    def tree(self, tree: Any) -> Any:
        return tree

    text = pieces = tree


class MemoryWriter:
    id = "in memory"
    folder = Path("/dev/null/runs/none")

    def __init__(self, budget: Budget, limit: int) -> None:
        self.redactor = LaterRedactor()
        self.started = time.time()
        self.truncated = False
        self.size = 0
        self._budget, self._limit = budget, limit
        self._events: list[Event] = []

    def admit(self, size: int) -> bool:
        """Once something has not fitted, nothing more is kept: a capture is a prefix of what happened."""
        if self.truncated or self.size + size > self._limit or not self._budget.take(size):
            self.truncated = True
            return False
        self.size += size
        return True

    def payload(self, tree: Tree, data: bytes | None = None) -> bytes:
        # A copy, since orjson returns its result in a much larger allocation.
        return bytes(memoryview(data or orjson.dumps(tree)))

    def write(self, event: Event, *, sync: bool = False) -> None:
        if self.admit(EVENT_BYTES + len(event.get(_PAYLOADS.get(event["t"], ""), ""))):
            self._events.append(event)

    def gap(self, why: str, step: int | None = None) -> None:
        self.write({"t": "gap", "why": why, "i": step})

    def events(self) -> Iterator[tuple[Event, str | None]]:
        """Each event with its payload as a tree, and the payload's key."""
        for event in list(self._events):
            key = _PAYLOADS.get(event["t"])
            yield {**event, key: orjson.loads(event[key])} if key else dict(event), key

    def release(self) -> None:
        size, self.size, self._limit, self._events = self.size, 0, 0, []
        if size:
            self._budget.give_back(size)

    __del__ = release


class TailRecorder(Recorder):
    max_rows = 10_000

    def __init__(self, buffer: MemoryWriter, max_body_bytes: int) -> None:
        super().__init__(cast(RunWriter, buffer))
        self.max_body_bytes = max_body_bytes

    def met_other_process(self) -> None:
        pass

    def fault(self, error: Exception) -> None:
        self.gap(f"capturing failed ({type(error).__name__})")
