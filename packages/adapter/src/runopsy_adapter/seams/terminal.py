"""A program prints differently on a terminal, so a replay is told of the one that its recording had."""

import contextlib
import os
import sys
from typing import Any, TypedDict

from runopsy_core.processes.catching_up import CatchUpLine

NOTE = "terminal"
_OUTPUT = 1
_asking: CatchUpLine | None = None
_replayed: "Terminal | None" = None


class Terminal(TypedDict):
    columns: int
    lines: int
    is_input: bool


def describe() -> Terminal | None:
    """The terminal that the standard output is, if it is one."""
    with contextlib.suppress(OSError):
        size = os.get_terminal_size(_OUTPUT)
        return Terminal(columns=size.columns, lines=size.lines, is_input=os.isatty(0))
    return None


def pretend(terminal: Terminal | None) -> None:
    """Answer the usual questions about the standard output as they were answered in the recording."""
    global _replayed
    if terminal is None or sys.stdout is None:
        return
    _replayed = terminal
    isatty, get_size = os.isatty, os.get_terminal_size
    size = os.terminal_size((terminal["columns"], terminal["lines"]))
    vars(sys.stdout)["isatty"] = lambda: True
    vars(os)["isatty"] = lambda descriptor: descriptor == _OUTPUT or isatty(descriptor)
    vars(os)["get_terminal_size"] = lambda descriptor=_OUTPUT: size if descriptor == _OUTPUT else get_size(descriptor)


def print_prompt(prompt: object) -> None:
    """For an `input` that is served. At a terminal, Python prompts on the standard error."""
    print(prompt, end="", file=sys.stderr if _replayed and _replayed["is_input"] else sys.stdout)


def keep_errors_in_order(asking: CatchUpLine) -> None:
    global _asking
    if sys.stderr is None or not asking.is_open():
        return
    _asking = asking
    os.set_inheritable(asking.descriptor, False)
    file: Any = getattr(sys.stderr.buffer, "raw", sys.stderr.buffer)
    write = file.write

    def write_in_order(data: Any) -> Any:
        asking.wait()
        return write(data)

    file.write = write_in_order


def await_output() -> None:
    """Return once all that the program has written to its standard output has been passed on."""
    if _asking:
        _asking.wait()
