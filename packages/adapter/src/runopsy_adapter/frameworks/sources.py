"""Which ways of seeing a tool a run uses. A replay uses those of its recording, whatever is set today."""

import os
import sys
from typing import NamedTuple

from runopsy_adapter.calls import Handler
from runopsy_core.errors import RunopsyError
from runopsy_core.settings import Settings
from runopsy_core.store.writer import RunWriter
from runopsy_core.values.trees import Tree

VARIABLE = "RUNOPSY_ADAPTERS"
NOTE = "tool_sources"


class ToolSources(NamedTuple):
    adapters: bool = True
    functions: tuple[str, ...] = ()

    def use_for(self, handler: Handler) -> None:
        handler.uses_adapters, handler.named_functions = self
        if self.functions:
            from runopsy_adapter.frameworks import named_functions  # It loads wrapt, which few commands need.

            named_functions.watch_for(self.functions)

    def note_in(self, writer: RunWriter) -> None:
        if self != ToolSources():
            writer.note(NOTE, {"adapters": self.adapters, "functions": list(self.functions)})


def is_well_formed(name: str) -> bool:
    module, _, qualname = name.partition(":")
    return all(part.replace("-", "_").isidentifier() for part in (*module.split("."), *qualname.split(".")))


def function_names(settings: Settings) -> tuple[str, ...]:
    """`functions = "read"` is not such a list: it gives the effect of a tool of that name."""
    value = settings.section("tools").get("functions", [])
    if isinstance(value, dict) or (isinstance(value, str) and ":" not in value):
        return ()
    return _well_formed(settings, "tools", settings.strings("tools", "functions"))


def job_names(settings: Settings) -> tuple[str, ...]:
    return _well_formed(settings, "agents", settings.strings("agents", "functions", ("functions",)))


def _well_formed(settings: Settings, section: str, names: list[str]) -> tuple[str, ...]:
    for name in names:
        if not is_well_formed(name):
            form = 'write "module:function" or "module:Class.method"'
            raise settings.problem(f"{name!r} in [{section}] functions cannot name a function; {form}")
    return tuple(names)


def todays_sources(settings: Settings) -> ToolSources:
    switch = os.environ.get(VARIABLE, "").strip().lower() or "on"
    if switch not in ("on", "off"):
        raise RunopsyError(f"{VARIABLE} is {switch!r}; set it to on or off.")
    job_names(settings)  # A wrong name stops the run before it begins.
    return ToolSources(switch == "on", function_names(settings))


def recorded_sources(note: Tree) -> ToolSources:
    if not isinstance(note, dict):
        return ToolSources()
    return ToolSources(bool(note.get("adapters", True)), tuple(map(str, note.get("functions", ()))))


_warned: set[str] = set()


def report_wrong_names(handler: Handler) -> None:
    if not handler.named_functions:
        return
    from runopsy_adapter.frameworks import named_functions

    for name in handler.named_functions:
        if problem := named_functions.problem_with(name):
            message = f"{name} in [tools] functions made no step: {problem}"
            if not name.startswith("__main__:"):  # Such a name may be meant for another of the project's scripts.
                handler.gap(message)
            if name not in _warned:
                _warned.add(name)
                print(f"runopsy: {message}", file=sys.stderr)
