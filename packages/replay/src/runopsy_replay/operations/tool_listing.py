"""A run's tools with their verdicts, and writing those down as policy."""

from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from runopsy_adapter.frameworks.sources import function_names, is_well_formed
from runopsy_core.errors import RunopsyError
from runopsy_core.settings import Settings, editing_settings
from runopsy_core.store.runs import Run
from runopsy_replay.effects.classification import classify_tool, gather_facts
from runopsy_replay.effects.policy import Policy


class ListedTool(NamedTuple):
    name: str
    effect: str
    reason: str
    source: str
    calls: int
    function: str | None = None
    """For a tool seen only on the wire: the entry for `[tools] functions` that would keep its body out of a fork."""


def list_tools(run: Run, policy: Policy) -> list[ListedTool]:
    counts = Counter(step.name for step in run.steps)
    verdicts = {name: classify_tool(facts, policy) for name, facts in gather_facts(run, policy).items()}
    functions = _serving_functions(run)
    return [
        ListedTool(name, v.effect, v.reason, v.source, counts[name], functions.get(name))
        for name, v in verdicts.items()
    ]


def _serving_functions(run: Run) -> dict[str, str]:
    """A function defined inside another has no name to be reached by."""
    steps = (step for member in run.lineage for step in member.steps)
    served = ((step.name, step.facts.get("served_by")) for step in steps)
    return {name: function for name, function in served if function and is_well_formed(function)}


def functions_to_name(tools: list[ListedTool], settings: Settings) -> list[str]:
    """The whole list for `[tools] functions`; empty if the run suggests nothing that it lacks."""
    present = function_names(settings)
    new = dict.fromkeys(tool.function for tool in tools if tool.function and tool.function not in present)
    return [*present, *new] if new else []


def write_tools(tools: list[ListedTool], functions: list[str], path: Path) -> int:
    """Add the tools that nobody has decided on, keeping the rest of the file. Returns how many."""
    # An entry would outrank a declaration for ever, and stop a shell's commands being judged one by one.
    undecided = [tool for tool in tools if tool.source not in ("policy", "declared", "command")]
    undecided = [tool for tool in undecided if tool.name != "functions"]  # That key is the list's.
    with editing_settings(path) as document:
        section = document.setdefault("tools", {})
        if functions:
            _add_functions(section, functions, path)
        for tool in undecided:
            section[tool.name] = tool.effect
            section[tool.name].comment(ascii(tool.reason)[1:-1])
    return len(undecided)


def _add_functions(section: Any, functions: list[str], path: Path) -> None:
    present = section.get("functions")
    if isinstance(present, list):
        present.extend(function for function in functions if function not in present)
    elif present is None or present in functions:
        section["functions"] = functions
    else:
        raise RunopsyError(f'{path} gives an effect to a tool named functions; write that key as "function[s]".')
