"""A run's tools with their verdicts, and writing those down as policy."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from runopsy_core.settings import editing_settings
from runopsy_core.store import Run
from runopsy_replay.effects.classification import classify_tool, gather_facts
from runopsy_replay.effects.policy import Policy


class ListedTool(NamedTuple):
    name: str
    effect: str
    reason: str
    source: str
    calls: int


def list_tools(run: Run, policy: Policy) -> list[ListedTool]:
    counts = Counter(step.name for step in run.steps)
    verdicts = {name: classify_tool(facts, policy) for name, facts in gather_facts(run, policy).items()}
    return [ListedTool(name, v.effect, v.reason, v.source, counts[name]) for name, v in verdicts.items()]


def write_tools(tools: list[ListedTool], path: Path) -> int:
    """Add the tools that nobody has decided on, keeping the rest of the file. Returns how many."""
    # An entry would outrank a declaration for ever, and stop a shell's commands being judged one by one.
    undecided = [tool for tool in tools if tool.source not in ("policy", "declared", "command")]
    with editing_settings(path) as document:
        section = document.setdefault("tools", {})
        for tool in undecided:
            section[tool.name] = tool.effect
            section[tool.name].comment(ascii(tool.reason)[1:-1])
    return len(undecided)
