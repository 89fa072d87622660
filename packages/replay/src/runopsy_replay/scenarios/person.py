"""A person's attempt: a shell on a terminal of its own, with `hint`, `verify` and `clock`."""

import math
import os
import secrets
import termios
import threading
import time
from collections.abc import Callable
from typing import IO

from runopsy_replay.scenarios.arena import BARE, Ration, last_words, open_arena
from runopsy_replay.scenarios.attempts import Attempt, AttemptResult, result_of
from runopsy_replay.scenarios.transcript import Size
from runopsy_replay.text.terminal import clean

END_OF_INPUT = b"\x04"
END_OF_INPUT_SECONDS = 0.3
"""Ctrl-D is lost if a command is running when it comes, so it is typed again this often."""
# The terminal becomes the shell's own, so Ctrl-C reaches nothing outside the sandbox.
_SHELL = ["sh", "-c", "exec setsid --ctty --wait bash --norc >&0 2>&0"]


def new_session_id() -> str:
    return secrets.token_hex(8)


def open_terminal(size: Size) -> tuple[int, int]:
    """A new terminal: our end, which never blocks, and the shell's."""
    ours, theirs = os.openpty()
    os.set_blocking(ours, False)
    resize_terminal(ours, size)
    return ours, theirs


def resize_terminal(descriptor: int, size: Size) -> None:
    termios.tcsetwinsize(descriptor, (size.rows, size.columns))


def human_attempt(
    attempt: Attempt,
    terminal: IO[bytes],
    term: str,
    *,
    ration: Ration | None = None,
    closes_at: float = math.inf,
    on_hint: Callable[[int], None] = lambda taken: None,
) -> AttemptResult:
    """`closes_at` is when the caller will end it, as a Unix time. The clock shows that if it comes first."""
    definition, taken, verifying = attempt.scenario.definition, list[str](), threading.Lock()

    def hint() -> str:
        taken.extend(definition.hints[len(taken) :][:1])
        on_hint(len(taken))
        lines = [f"Hint {number} of {len(definition.hints)}: {text}" for number, text in enumerate(taken, 1)]
        return "\n".join(lines) or "There are no hints."

    def verify() -> str:
        with verifying:
            ended = arena.script(definition.verify, "verifier")
        return f"Not yet: {last_words(ended)}" if ended.exit_code else "It passes. Type `exit` to be scored."

    def seconds_left() -> float:
        return min(definition.time_limit - (time.monotonic() - began), closes_at - time.time())

    with open_arena(attempt.scenario, attempt.variant, attempt.hidden, ration) as arena:
        began = time.monotonic()
        arena.offer("hint", hint)
        arena.offer("verify", verify)
        arena.offer("clock", lambda: f"{seconds_left():.0f} s left")
        rules = f"You have {seconds_left():.0f} s. Type hint, verify, clock, restart-services, or exit to be scored."
        briefing = [*definition.task.strip().splitlines(), "", rules]
        terminal.write("".join(f"{clean(line)}\n" for line in briefing).encode())
        terminal.flush()
        env = {**BARE, "TERM": term, "PS1": "[$(clock)] \\w $ "}
        ended = arena.play(_SHELL, env, stdin=terminal, timeout=definition.time_limit, capture_errors=True)
        seconds = time.monotonic() - began
        passed, reason = (False, "it ran out of time") if ended.timed_out else arena.verify()
    return result_of(attempt, "passed" if passed else "failed", reason, seconds, hints=len(taken))
