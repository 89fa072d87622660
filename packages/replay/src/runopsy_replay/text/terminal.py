"""Text for a terminal: the one table, the one prompt, and recorded text kept as text."""

import os
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import IO

from runopsy_core.errors import Refused

WIDTH = 100
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOURS = {
    "32": "run ok same read added",
    "33": "ask held confine confined stub stubbed in_doubt interrupted unknown write",
    "31": "block failed error diverged external destructive removed errored",
    "36": "change changed",
    "2": "reuse reused",
}
_CODES = {word: code for code, words in _COLOURS.items() for word in words.split()}


def clean(text: object) -> str:
    """One line, with every control character spelled out."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def wants_colour(stream: IO[str] | None = None) -> bool:
    return (stream or sys.stdout).isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(word: str, colour: bool) -> str:
    return f"\x1b[{_CODES[word]}m{word}\x1b[0m" if colour and word in _CODES else word


def table(rows: Iterable[Sequence[object]], *, indent: str = "", colour: bool = False, wrap: bool = False) -> list[str]:
    """Aligned columns. A cell that is a status or an action gets its colour; with `wrap` the last one wraps."""
    cells = [[clean(cell) for cell in row] for row in rows]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)][:-1]
    lines = []
    for *heads, last in cells:
        start = indent + "".join(
            paint(cell, colour) + " " * max(0, width - len(cell)) + "  "
            for cell, width in zip(heads, widths, strict=True)
        )
        margin = len(indent) + sum(widths) + 2 * len(widths)
        first, *rest = (
            textwrap.wrap(last, max(40, WIDTH - margin), break_long_words=False, break_on_hyphens=False)
            if wrap
            else None
        ) or [last]
        lines += [(start + paint(first, colour)).rstrip(), *(" " * margin + line for line in rest)]
    return lines


def bullet(mark: str, text: str) -> str:
    return textwrap.fill(
        clean(text),
        WIDTH,
        initial_indent=f"  {mark} ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def at_terminal() -> bool:
    return bool(sys.stdin) and sys.stdin.isatty()


def confirm(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = ""
    try:
        answer = sys.stdin.readline()
    finally:
        if not answer.endswith("\n"):  # Ctrl-C and Ctrl-D leave the line open.
            print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes")


def ask_about_call() -> Callable[[str], bool] | None:
    """How a fork asks about a call that it does not recognise; None where there is nobody to ask."""
    return (lambda question: confirm(f"\n{clean(question)}.\nPerform it for real?")) if at_terminal() else None


@dataclass(frozen=True)
class Console:
    """Where an operation shows its plan and its notes, and asks for approval."""

    yes: bool = False
    stream: IO[str] | None = None
    """For the plan. Without one, a plan is shown only to a person who is asked."""

    def approve(self, shown: Callable[[bool], str], question: str = "Run this plan?") -> None:
        """Show a plan, and raise `Refused` unless `yes` or a person at a terminal approves it."""
        if stream := self.stream or (None if self.yes else sys.stderr):
            print(shown(wants_colour(stream)), end="\n\n", file=stream, flush=True)
        if self.yes:
            return
        if not at_terminal():
            raise Refused("There is no terminal to ask for approval; read the plan, then add --yes.")
        if not confirm(question):
            raise Refused("Not approved, so nothing was run.")


def note(text: str) -> None:
    print("runopsy:", clean(text), file=sys.stderr)
