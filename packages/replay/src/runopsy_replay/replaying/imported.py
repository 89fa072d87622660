"""A fork of an imported run. A trace lacks the requests inside its tools, so what was made is known by tool."""

import copy
import os
from pathlib import Path

from runopsy_adapter.calls import PendingCall
from runopsy_adapter.frameworks import sources
from runopsy_adapter.home_paths import home_folder
from runopsy_adapter.recording.beginning import first_checkpoint, ignore_patterns
from runopsy_core.files.snapshots import Scanner
from runopsy_core.run.model import Checkpoint, Step
from runopsy_core.run.records import rebuilt_from
from runopsy_core.settings import Settings, load_settings
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_replay.effects import gate
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.routes import Duplicate, Hold, Perform, Reuse, Route
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.routing.trace_prefix import is_call_of


def with_todays_program(source: Run, spec: ReplaySpec, settings: Settings) -> Run:
    """An imported run as if the plan's program had made it: its calls are seen as a recording would see them today."""
    if source.kind != "import" or spec.entry is None:
        return source
    seen, today = copy.copy(source), sources.todays_sources(settings)
    seen.notes = {**source.notes, sources.NOTE: {"adapters": today.adapters, "functions": list(today.functions)}}
    if rebuilt := rebuilt_from(spec.entry):
        seen.notes["coding_agent"] = rebuilt["agent"]
    is_unattached = spec.entry["kind"] == "command" and "python" not in spec.entry
    seen.header = source.header.model_copy(update={"gateway": is_unattached, "workspace": todays_folder(source, spec)})
    return seen


def todays_folder(source: Run, spec: ReplaySpec) -> str | None:
    """A trace has no files, so a command's fork gets a copy of the folder that it is run in; never of a home folder."""
    if source.kind != "import" or spec.entry is None or spec.entry["kind"] != "command":
        return None
    if rebuilt := rebuilt_from(spec.entry):
        return rebuilt["workspace"]
    folder = os.path.realpath(spec.entry["cwd"])
    return None if Path(home_folder()).is_relative_to(folder) else folder


def count_todays_files(source: Run, folder: str) -> int:
    settings = load_settings(folder)
    scanner = Scanner(Path(folder), None, settings.redactor(), skip=source.store.path, ignore=ignore_patterns(settings))
    scanner.scan()
    return sum(entry[0] in "frl" and "/.git/" not in f"/{path}" for path, entry in scanner.manifest.items())


def take_todays_files(seen: Run, writer: RunWriter, settings: Settings) -> None:
    """Give the run of `with_todays_program` its first checkpoint, which the fork's journal keeps."""
    if seen.kind == "import" and seen.header.workspace and not seen.checkpoints:
        _, ref = first_checkpoint(seen.store, writer, Path(seen.header.workspace), settings)
        seen.checkpoints = [Checkpoint("start", 0, ref)]


class ImportReplayer(Replayer):
    def _route(self, pending: PendingCall) -> Route:
        route, call = super()._route(pending), pending.call
        if (
            call.kind == "model"
            or not isinstance(route, Perform | Hold)
            or (isinstance(route, Perform) and route.repeats)
        ):
            return route
        tool = pending if call.kind == "tool" else pending.within
        step = self._made_in_trace(tool) if tool else None
        if step is None or self.router.verdicts.of(call, step.name).effect not in gate.REUSED_WHEN_IDENTICAL:
            return route
        trace = self.source.lineage[-1]
        if step.index in self.spec.rules.repeat and self.source.kind == "import":
            decision = gate.Decision("run", "REPEATED, performed for real once", gate.allowed(call.kind))
            return Perform(decision, step, call)
        if isinstance(route, Hold) and route.duplicate:
            return route
        if tool is pending and step.ran_to_its_end and step not in self.playhead.ancestry.used:
            return Reuse(trace, step)
        duplicate = Duplicate(trace.id, step.index, step.has_result)
        hold = Hold(gate.Decision("block", f"{duplicate}; it is made for {step.name}, which the trace already called"))
        hold.duplicate, hold.goes_on = duplicate, self.spec.rules.on_hold == "stub"
        return hold

    def _made_in_trace(self, tool: PendingCall) -> Step | None:
        """The same call of the same tool. The fork may have been served that already, and then repeats it."""
        alike = [step for step in self.source.lineage[-1].steps if is_call_of(step, tool.call)]
        alike = [step for step in alike if not step.facts.get("refused")]
        return next((step for step in alike if step not in self.playhead.ancestry.used), alike[-1] if alike else None)
