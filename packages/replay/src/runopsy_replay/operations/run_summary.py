"""What a recording saw, and what it could not, in a line or two."""

import textwrap
from collections import Counter

from runopsy_core.store import Run
from runopsy_replay.text.terminal import clean

_NOUNS = {
    "model": ("model call", "model calls"),
    "tool": ("tool call", "tool calls"),
    "http": ("HTTP request", "HTTP requests"),
    "sql": ("SQL statement", "SQL statements"),
    "redis": ("Redis command", "Redis commands"),
    "process": ("child process", "child processes"),
}
_MOST_GAPS = 2
_GAP_WIDTH = 110


def summary_lines(run: Run) -> list[str]:
    counts = Counter(str(step.kind) for step in run.steps)
    seen = [_counted(run, kind, counts[kind]) for kind in _NOUNS if counts[kind] or kind == "model"]
    lines = [f"saw {', '.join(seen)}." if run.steps else "saw no call."]
    if not counts["model"] and not counts["tool"] and any(_starts_python(step.name) for step in run.steps):
        lines[0] += " If the agent is the Python that it started, record that command."
    if gaps := list(
        dict.fromkeys(textwrap.shorten(clean(gap.why), _GAP_WIDTH, placeholder=" ...") for gap in run.gaps)
    ):
        more = f"; and {len(gaps) - _MOST_GAPS} more" if len(gaps) > _MOST_GAPS else ""
        lines.append(f"{len(gaps)} gap{'s' * (len(gaps) > 1)}: {'; '.join(gaps[:_MOST_GAPS])}{more}.")
    return lines


def _starts_python(name: str) -> bool:
    return name.startswith("python") or name.endswith(".py")


def _counted(run: Run, kind: str, count: int) -> str:
    said = f"{count:,} {_NOUNS[kind][count != 1]}" if count else f"no {_NOUNS[kind][0]}"
    if kind != "tool":
        return said
    on_wire = sum(step.is_wire for step in run.steps)
    if on_wire in (0, count):
        return f"{said} ({'on the wire' if on_wire else 'by function'})"
    return f"{said} ({count - on_wire:,} by function, {on_wire:,} on the wire)"
