"""What a recorded command reads from standard input is a value read, so a fork needs no typing."""

import builtins
import io
import sys
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls

CALLER = "stdin"


def _read(read: Callable[[], Any]) -> Any:
    context = calls.current()
    if context is None or context.handler is None:
        return read()

    def quietly() -> Any:
        with calls.unrecorded():
            return read()

    return context.handler.value(CALLER, context, quietly)


class _RecordedInput(io.TextIOWrapper):
    def read(self, size: int | None = -1, /) -> str:
        return str(_read(lambda: io.TextIOWrapper.read(self, size)))

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return str(_read(lambda: io.TextIOWrapper.readline(self, size)))


def install() -> None:
    original = builtins.input

    def recorded_input(prompt: object = "", /) -> str:
        def ask() -> str | None:
            asked.append(True)
            try:
                return original(prompt)
            except EOFError:
                return None

        asked: list[bool] = []
        line = _read(ask)
        if not asked:
            print(prompt, end="")
        if line is None:
            raise EOFError("EOF when reading a line")
        return str(line)

    builtins.input = recorded_input
    if sys.stdin is not None:
        sys.stdin = _RecordedInput(sys.stdin.buffer, sys.stdin.encoding, sys.stdin.errors)
