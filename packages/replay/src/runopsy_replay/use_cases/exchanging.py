"""Read other tools' traces and bundles into the store, and write a run in another tool's format."""

import dataclasses
import os
import shlex
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypedDict

from runopsy_adapter.importers.files import FORMATS, Imported, NotATrace, find_traces, format_named, import_file
from runopsy_adapter.importers.sessions import latest_sessions
from runopsy_core.errors import RunopsyError
from runopsy_core.secrets.redaction import Redactor
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import Option, Request, RunField
from runopsy_replay.text.amounts import counted, moment
from runopsy_replay.text.json_output import json_pieces, write_line
from runopsy_replay.text.progress import progress
from runopsy_replay.text.ranges import some
from runopsy_replay.text.terminal import clean, note
from runopsy_replay.use_cases.results import Outcome

_BUNDLE = "repro"
_MOST_OFFERED = 10
Identities = Annotated[
    list[str],
    Option("the age or SSH private key file that decrypts a bundle (default: RUNOPSY_IDENTITY)", "FILE", short="-i"),
]


class ImportRequest(Request):
    files: Annotated[
        list[Path],
        Option("a trace, or a folder to look through; default: offer the latest sessions", "FILE", is_positional=True),
    ] = []
    format: Annotated[str | None, Option(f"{', '.join(FORMATS)}; default: recognised by content", "NAME")] = None
    identity: Identities = []


class ImportedFile(TypedDict):
    path: str
    format: str
    runs: list[str]
    gaps: list[str]


class OfferedSession(TypedDict):
    path: str
    agent: str
    modified: float
    prompt: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImportResult(Outcome):
    format: str
    runs: list[str]
    """Their ids, also of those that were in the store already."""
    new: int
    files: list[ImportedFile]
    skipped: int
    refused: list[str]
    """Why, for each of several files that could not be read."""
    sessions: list[OfferedSession] = dataclasses.field(default_factory=list)
    """With no file: the latest that Claude Code and Codex have of this project, newest first."""


def _offer(project: Project) -> ImportResult:
    from runopsy_replay.bundles.checkout import repository_top

    top = repository_top(project.folder) or project.folder
    found = latest_sessions(top.resolve(), _MOST_OFFERED)
    if not found:
        raise RunopsyError(f"Claude Code and Codex have no session that ran in {top}; name a file to import.")
    redacted = project.settings.redactor().text
    offered = [
        OfferedSession(path=str(it.path), agent=it.agent, modified=it.modified, prompt=redacted(it.prompt)[:200])
        for it in found
    ]
    lines = [
        f"{number:>3}  {moment(it['modified'])}  {it['agent']:<6}  {clean(' '.join(it['prompt'].split())[:60])}\n"
        f"     runopsy import {clean(shlex.quote(it['path']))}"
        for number, it in enumerate(offered, 1)
    ]
    text = "\n".join(["The latest sessions of this project:", *lines])
    return ImportResult(format="", runs=[], new=0, files=[], skipped=0, refused=[], sessions=offered, text=text)


def _import(
    project: Project, path: Path, wanted: str | None, identities: list[str], advance: Callable[[float], None]
) -> Imported:
    from runopsy_replay.bundles.archive import is_bundle

    store = project.store
    if wanted == _BUNDLE or (wanted is None and path.is_file() and is_bundle(path)):
        from runopsy_replay.bundles.checkout import find_home
        from runopsy_replay.bundles.environment import variables_of
        from runopsy_replay.bundles.importing import import_bundle
        from runopsy_replay.bundles.openings import open_bundle

        bundle, before = open_bundle(path, store, "import", identities), set(store.ids())
        run = import_bundle(bundle, store, find_home(bundle, project.folder)).id
        # A fork may go live, so a stranger's file never chooses its addresses.
        if other := [f"{name}={text}" for name, text in variables_of(bundle).items() if os.environ.get(name) != text]:
            note(f"A fork gets your environment, and the run had: {shlex.join(other)}")
        return Imported(_BUNDLE, [run], int(run not in before))
    return import_file(store, path, wanted, advance, project.settings.redactor())


def import_runs(project: Project, request: ImportRequest) -> ImportResult:
    if not request.files:
        return _offer(project)
    named = request.format and request.format.lower()
    wanted = named if named == _BUNDLE else format_named(named)
    # Each path, and whether it was only found in a folder.
    paths = {found: True for path in request.files if path.is_dir() for found in find_traces(path)}
    paths |= {path: False for path in request.files if not path.is_dir()}
    results: dict[Path, Imported] = {}
    skipped: list[str] = []
    refused: list[str] = []
    redactor = Redactor()
    with progress("Importing", sum(path.stat().st_size for path in paths if path.exists())) as advance:
        for path, in_folder in paths.items():
            try:
                results[path] = _import(project, path, wanted, request.identity, advance)
            except RunopsyError as error:
                if len(paths) == 1:
                    raise
                (skipped if in_folder and isinstance(error, NotATrace) else refused).append(redactor.text(str(error)))
    gaps = [redactor.text(f"{path}: {some(result.gaps)}.") for path, result in results.items() if result.gaps]
    for said in (*gaps, *(f"Skipped: {why.partition('; ')[0]}." for why in skipped[:20]), *refused):
        note(said)
    if not results:
        places = some([str(path) for path in request.files])
        if refused:
            raise RunopsyError(f"Nothing in {places} could be imported; the lines above say why.")
        raise RunopsyError(f"There is no trace in {places}; the known formats are {', '.join(FORMATS)}.")
    formats = ",".join(sorted({result.format for result in results.values()}))
    runs = list(dict.fromkeys(run for result in results.values() for run in result.runs))
    new = sum(result.new for result in results.values())
    known = f", {len(runs) - new} already in the store" * (new < len(runs))
    listed = " ".join(runs) if len(runs) <= 10 else "`runopsy runs` lists them."
    return ImportResult(
        format=formats,
        runs=runs,
        new=new,
        files=[ImportedFile(path=str(path), format=r.format, runs=r.runs, gaps=r.gaps) for path, r in results.items()],
        skipped=len(skipped),
        refused=refused,
        text=f"Imported {counted(len(runs), 'run')} ({formats}){known}: {listed}",
        exit_code=RunopsyError.exit_code if refused else 0,
    )


class ExportRequest(Request):
    run: RunField
    format: Annotated[str, Option("otlp, which is the default, atif or messages", "NAME")] = "otlp"
    output: Annotated[Path | None, Option("default: standard output", "FILE", short="-o")] = None
    bare: Annotated[bool, Option("only the format's own fields, without the exact steps for `runopsy import`")] = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportResult(Outcome):
    run: str
    format: str
    file: Path | None
    trace: Any = dataclasses.field(repr=False)
    """The document, as plain JSON."""

    def pieces(self) -> Iterable[str]:
        """OTLP's file form is one document a line. ASCII, so that recorded text cannot drive a terminal."""
        return json_pieces(self.trace, indent=None if self.format == "otlp" else 2)


def export(project: Project, request: ExportRequest) -> ExportResult:
    from runopsy_adapter.exporters import atif, messages, otlp

    exporters = {"otlp": otlp.export, "atif": atif.export, "messages": messages.export}
    name = {"otel": "otlp"}.get(request.format.lower(), request.format.lower())  # `import` calls it `otel`.
    if name not in exporters:
        raise RunopsyError(f"--format is one of {', '.join(exporters)}, not {request.format!r}.")
    source = project.store.load(request.run)
    if source.header.payloads == "hashes":
        raise RunopsyError(f"Run {source.id} holds hashes only, so there is nothing to export; record with payloads.")
    said = f"Wrote run {source.id} to {request.output} ({name})." if request.output else ""
    trace = exporters[name](source, not request.bare)
    result = ExportResult(run=source.id, format=name, file=request.output, trace=trace, text=said)
    if request.output:
        with request.output.open("w") as file:
            write_line(result.pieces(), file)
    return result
