"""Joins the user's own terminal, or a pipe, to a person's attempt, and records what it shows."""

import contextlib
import io
import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Iterator
from typing import IO, Any

from runopsy_core import disk
from runopsy_replay.scenarios import person
from runopsy_replay.scenarios.attempts import Attempt, AttemptResult
from runopsy_replay.scenarios.transcript import Size, TerminalLog, read_cast

_KEYBOARD = 0


def play_here(attempt: Attempt, screen: IO[str]) -> AttemptResult:
    term, cast, size = os.environ.get("TERM", "dumb"), io.BytesIO(), _size()
    transcript = TerminalLog(cast, size, term, attempt.scenario.name)
    ours, theirs = person.open_terminal(size)
    carrier = threading.Thread(target=_carry, args=[ours, screen.fileno(), transcript], daemon=True)
    with _raw_keyboard():
        carrier.start()
        try:
            with open(theirs, "wb") as terminal:
                result = person.human_attempt(attempt, terminal, term)
        finally:
            carrier.join(5)
    result["transcript"], result["transcript_truncated"] = read_cast(cast.getvalue()), transcript.is_full
    return result


def _size() -> Size:
    size = Size(*os.get_terminal_size(_KEYBOARD)) if os.isatty(_KEYBOARD) else Size()
    return size if all(size) else Size()


@contextlib.contextmanager
def _raw_keyboard() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        # When the line drops, the shell ends and the work so far is scored.
        stack.callback(signal.signal, signal.SIGHUP, signal.signal(signal.SIGHUP, lambda *_: None))
        stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        if os.isatty(_KEYBOARD):
            modes = termios.tcgetattr(_KEYBOARD)
            tty.setraw(_KEYBOARD, termios.TCSANOW)
            stack.callback(_restore, modes)
        yield


def _restore(modes: list[Any]) -> None:
    with contextlib.suppress(termios.error):
        termios.tcsetattr(_KEYBOARD, termios.TCSADRAIN, modes)


def _carry(terminal: int, screen: int, transcript: TerminalLog) -> None:
    """Until the shell's end of the terminal is closed, or the user's is gone. Closing ours hangs the shell up."""
    typed, size, is_terminal = b"", _size(), os.isatty(_KEYBOARD)
    next_end: float | None = None
    with contextlib.suppress(OSError), open(terminal, "rb"):
        while True:
            sources = [terminal] if typed or next_end else [terminal, _KEYBOARD]
            readable, writable, _ = select.select(sources, [terminal] if typed else [], [], 0.1)
            if terminal in readable:
                transcript.output(shown := os.read(terminal, 1 << 16))
                disk.append(screen, shown)
            if writable:
                with contextlib.suppress(BlockingIOError):
                    typed = typed[os.write(terminal, typed) :]
            if _KEYBOARD in readable and not (typed := os.read(_KEYBOARD, 1024)):
                if is_terminal:
                    return
                typed, next_end = b"\n", time.monotonic()
            if next_end and not typed and time.monotonic() > next_end:
                typed, next_end = person.END_OF_INPUT, time.monotonic() + person.END_OF_INPUT_SECONDS
            if size != (size := _size()):
                person.resize_terminal(terminal, size)
                transcript.resize(size)
