"""A run's tools with their verdicts, and writing those down as policy."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

from runopsy_core.model import Run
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
    import tomlkit

    document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
    section = document.setdefault("tools", tomlkit.table())
    # An entry would outrank a declaration for ever, and stop a shell's commands being judged one by one.
    undecided = [tool for tool in tools if tool.source not in ("policy", "declared", "command")]
    for tool in undecided:
        section[tool.name] = tool.effect
        section[tool.name].comment(ascii(tool.reason)[1:-1])
    draft = path.with_name(f".{path.name}.new")
    draft.write_text(tomlkit.dumps(document), encoding="utf-8")
    draft.replace(path)
    return len(undecided)
