"""What a recording saw, and what it could not, in a line or two.

It reads the journal itself, because loading the trace model would double the time that `runopsy record` adds.
"""

from collections import Counter
from pathlib import Path

from runopsy_adapter.recording.launches import count_offshoots
from runopsy_core.store.journal import read_events
from runopsy_core.store.writer import JOURNAL, OTHER_PROCESS, OTHER_PROCESS_GAP
from runopsy_replay.text.amounts import counted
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
_GAP_END = 150
"""How much of each end of a long gap is shown. Its last words often name the remedy."""


def summary_lines(folder: Path) -> list[str]:
    """Of the run that is kept in `folder`."""
    if offshoots := count_offshoots(folder):
        each = "request or job is a run of its own" if offshoots == 1 else "requests or jobs are runs of their own"
        return [f"{offshoots:,} {each}; `runopsy runs` lists them."]
    counts: Counter[str] = Counter()
    on_wire, starts_python, reasons = 0, False, []
    for event in read_events(folder / JOURNAL):
        if event["t"] == "call":
            counts[event["k"]] += 1
            on_wire += "call_id" in event.get("m", ())
            starts_python = starts_python or _starts_python(event["n"])
        elif event["t"] == "gap":
            reasons.append(event["why"])
    if (folder / OTHER_PROCESS).exists():
        reasons.append(OTHER_PROCESS_GAP)
    seen = [_counted(kind, counts[kind], on_wire) for kind in _NOUNS if counts[kind] or kind == "model"]
    lines = [f"saw {', '.join(seen)}." if counts else "saw no call."]
    if not counts["model"] and not counts["tool"] and starts_python:
        lines[0] += " If the agent is the Python that it started, record that command."
    if gaps := list(dict.fromkeys(map(_shortened, reasons))):
        more = f"; and {len(gaps) - _MOST_GAPS} more" if len(gaps) > _MOST_GAPS else ""
        lines.append(f"{counted(len(gaps), 'gap')}: {'; '.join(gaps[:_MOST_GAPS])}{more}.")
    return lines


def _shortened(why: str) -> str:
    line = " ".join(clean(why).split())
    return line if len(line) <= 2 * _GAP_END else f"{line[:_GAP_END]} ... {line[-_GAP_END:]}"


def _starts_python(name: str) -> bool:
    return name.startswith("python") or name.endswith(".py")


def _counted(kind: str, count: int, on_wire: int) -> str:
    one, several = _NOUNS[kind]
    said = f"{count:,} {one if count == 1 else several}" if count else f"no {one}"
    if kind != "tool":
        return said
    if on_wire in (0, count):
        return f"{said} ({'on the wire' if on_wire else 'by function'})"
    return f"{said} ({count - on_wire:,} by function, {on_wire:,} on the wire)"
