"""A person's answer to `input` is a step. Whatever else a command reads from standard input is a value read."""

import builtins
import functools
import io
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.seams import terminal
from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.tools import ToolSpec, call_tool
from runopsy_core.secrets.names import asks_for_a_secret

CALLER = "stdin"
_BYTES_CALLER = "stdin.buffer"
_ANSWER = ToolSpec("input", "external", {"asks_a_person": True})
"""Like an outside effect, an answer is given again only to the same question, and any other is held."""
_PROMPTING_LIBRARIES = ("click", "typer", "rich")


def _read(read: Callable[[], Any], caller: str = CALLER, *, is_secret: bool = False) -> Any:
    context = calls.current()
    if context is None or context.handler is None:
        return read()

    def quietly() -> Any:
        with calls.unrecorded():
            answer = read()
        if is_secret and answer:
            handler.redactor.learn(answer.strip())
        return answer

    handler = context.handler
    return handler.value(caller, context, quietly)


class _RecordedBytes(io.BufferedReader):
    def read(self, size: int | None = -1, /) -> bytes:
        return bytes(_read(lambda: io.BufferedReader.read(self, size), _BYTES_CALLER))

    def read1(self, size: int = -1, /) -> bytes:
        return bytes(_read(lambda: io.BufferedReader.read1(self, size), _BYTES_CALLER))

    def readline(self, size: int | None = -1, /) -> bytes:
        return bytes(_read(lambda: io.BufferedReader.readline(self, size), _BYTES_CALLER))


class _RecordedInput(io.TextIOWrapper):
    def read(self, size: int | None = -1, /) -> str:
        return str(_read(lambda: io.TextIOWrapper.read(self, size)))

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        is_password = sys._getframe(1).f_globals.get("__name__") == "getpass"  # It reads here if it has no terminal.
        return str(_read(lambda: io.TextIOWrapper.readline(self, size), is_secret=is_password))


def _question(prompt: object, asker: FrameType) -> str:
    """Click and Rich print the question themselves, and give `input` next to nothing."""
    if str(asker.f_globals.get("__name__")).partition(".")[0] not in _PROMPTING_LIBRARIES or str(prompt).strip():
        return str(prompt)
    return next((str(asker.f_locals[name]) for name in ("text", "prompt") if name in asker.f_locals), str(prompt))


def install_input() -> None:
    original = builtins.input

    @functools.wraps(original)
    def recorded_input(prompt: object = "", /) -> str:
        def ask() -> str | None:
            asked.append(True)
            terminal.await_output()
            try:
                with calls.unrecorded():
                    return original(prompt)
            except EOFError:
                return None

        asked: list[bool] = []
        context, question = covered(), _question(prompt, sys._getframe(1))
        is_secret = asks_for_a_secret(question)
        if context and context.handler and context.handler.sight.answers and not is_secret:
            line = call_tool(_ANSWER, lambda: {"prompt": question}, lambda changes: ask())
        else:
            line = _read(ask, is_secret=is_secret)
        if not asked:
            terminal.print_prompt(prompt)
        if line is None:
            raise EOFError("EOF when reading a line")
        return str(line)

    builtins.input = recorded_input


def install() -> None:
    """For a command, whose standard input is its own."""
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin = sys.__stdin__ = _recorded_twin(sys.stdin)  # type: ignore[misc]


def _recorded_twin(real: Any) -> _RecordedInput:
    """Made as Python makes its own, which leaves line ends as they come."""
    options = {name: getattr(real, name) for name in ("encoding", "errors", "line_buffering", "write_through")}
    twin = _RecordedInput(_RecordedBytes(real.detach().detach()), newline="\n", **options)
    vars(twin).update(vars(real))
    return twin
