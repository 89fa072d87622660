"""Imports one file: recognises its format by content, and stores each of its runs once."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from runopsy_adapter.importers import (
    atif,
    claude_code,
    codex,
    gemini_cli,
    inspect_logs,
    jaeger,
    messages,
    opencode,
    openhands,
    otel,
    otlp_binary,
    swe_agent,
)
from runopsy_adapter.importers.eval_archive import MAGIC, Archive
from runopsy_adapter.importers.platforms import langfuse, langsmith, mlflow, phoenix
from runopsy_adapter.importers.sources import CUT_SHORT, Source
from runopsy_adapter.importers.trace import ForeignTrace, digest, importing, is_stored
from runopsy_adapter.wire.conversation import MALFORMED
from runopsy_core.errors import RunopsyError, describe_os_error
from runopsy_core.files import databases
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Store


class Format(Protocol):
    def recognises(self, record: Any) -> bool: ...
    def read(self, source: Source) -> Iterator[ForeignTrace]: ...


FORMATS: dict[str, Format] = {
    "otel": otel,
    "jaeger": jaeger,
    "langfuse": otel.Export(langfuse.LAYOUT),
    "langsmith": otel.Export(langsmith.LAYOUT),
    "phoenix": otel.Export(phoenix.LAYOUT),
    "mlflow": otel.Export(mlflow.LAYOUT),
    "atif": atif,
    "claude-code": claude_code,
    "codex": codex,
    "gemini-cli": gemini_cli,
    "opencode": opencode,
    "swe-agent": swe_agent,
    "openhands": openhands,
    "inspect": inspect_logs,
    "messages": messages,
}
"""In the order that they are tried: several formats hold a list of messages."""

_ALIASES = {"otlp": "otel", "openinference": "otel", "mini-swe-agent": "swe-agent"}
_KNOWN = f"the known formats are {', '.join(FORMATS)}"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".eval", ".repro", ".pb", ".binpb")
_OF_SPANS = ("otel", "jaeger", "langfuse", "langsmith", "phoenix", "mlflow")
_UNREAD = {
    b"\x1f\x8b": "compressed with gzip; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"PAR1": "Parquet, which this release does not read; export JSON, or a data frame's records as JSON Lines",
    b"ARROW1": "Arrow, which this release does not read; export JSON, or a data frame's records as JSON Lines",
}
"""By how a file begins."""
_START_BYTES = 256
_EVENT_FILE = re.compile(r"(?:event-)?(\d+)(?:-[\w-]+)?\.json")
_DATABASE_NAMES = "opencode*.db"
_RECORDS_TRIED = 1000
_CHECKING_SHARE = 0.15
"""Of a file's progress, the part that goes to the pass that checks and digests it."""


class NotATrace(RunopsyError):
    """A file in no known format, or with no run in it. In a folder it is passed over."""


@dataclass
class Imported:
    format: str
    runs: list[str] = field(default_factory=list)
    new: int = 0
    gaps: list[str] = field(default_factory=list)
    """What could not be read of the file."""


def format_named(name: str | None) -> str | None:
    known = name and _ALIASES.get(name, name.replace("_", "-"))
    if known is not None and known not in FORMATS:
        raise RunopsyError(f"There is no format {name!r}; {_KNOWN}.")
    return known


def _event_files(folder: Path) -> list[Path]:
    """OpenHands keeps a conversation as a folder of numbered files."""
    names = os.listdir(folder) if folder.resolve().name == "events" else []
    numbered = sorted((int(match[1]), name) for name in names if (match := _EVENT_FILE.fullmatch(name)))
    return [folder / name for _, name in numbered]


def find_traces(folder: Path) -> Iterator[Path]:
    """What may be traces in a folder and those below it, leaving hidden ones out."""
    for place, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")
        if _event_files(Path(place)):
            yield Path(place)
        else:
            paths = (Path(place, name) for name in sorted(names) if not name.startswith("."))
            named = (path for path in paths if path.suffix.lower() in _SUFFIXES or path.match(_DATABASE_NAMES))
            yield from filter(Path.is_file, named)


def _recognise(source: Source, wanted: str | None) -> str:
    for record in itertools.islice(source, _RECORDS_TRIED):
        for name in [wanted] if wanted else FORMATS:
            if FORMATS[name].recognises(record):
                return name
    if source.gaps and not wanted:
        raise NotATrace(f"{source.path} is damaged before anything that tells its format; {_KNOWN}.")
    raise NotATrace(f"{source.path} is {f'not in the format {wanted}' if wanted else 'in no known format'}; {_KNOWN}.")


class _Import:
    def __init__(self, store: Store, redactor: Redactor, path: Path, advance: Callable[[float], None]) -> None:
        self._store, self._redactor, self._path, self._advance = store, redactor, path, advance
        self._size, self._done = path.stat().st_size, 0.0
        self._share = (0.0, 1.0)
        self._repeats = Counter[str]()

    def run(self, wanted: str | None) -> Imported:
        path, start = self._path, b""
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(_START_BYTES)
            if start.startswith(MAGIC):
                return self._read_archive(wanted)
            if start.startswith(databases.MAGIC):
                return self._read_database(wanted)
            if what := next((what for magic, what in _UNREAD.items() if start.startswith(magic)), None):
                raise NotATrace(f"{path} is {what}: {_KNOWN}.")
        elif not path.is_dir():
            raise RunopsyError(f"{path} is not a regular file, and a trace is read twice; save it to a file first.")
        try:
            source = self._open(start)
        except RunopsyError as error:
            raise NotATrace(str(error) if str(error).endswith(".") else f"{error}; {_KNOWN}.") from None
        name = _recognise(source, wanted)
        source.on_read = lambda: self._reach(self._share[0] * self._size + self._share[1] * source.position)
        return self._store_all(name, FORMATS[name].read(source), lambda: source.gaps, source)

    def _open(self, start: bytes) -> Source:
        path = self._path
        if otlp_binary.looks_like_otlp(start):
            source = Source(path, [])
            source.records = [otlp_binary.read_document(path)]
            return source
        try:
            return Source(path, _event_files(path) if path.is_dir() else None)
        except RunopsyError:
            if path.suffix.lower() in (".csv", ".tsv"):
                raise RunopsyError(f"{path} is a table, which this release does not read; export JSON") from None
            raise

    def _read_archive(self, wanted: str | None) -> Imported:
        archive = Archive(self._path)
        if wanted not in (None, "inspect") or not inspect_logs.is_log(archive):
            raise NotATrace(f"{self._path} is a zip, and not read as an Inspect log; unpack it first: {_KNOWN}.")
        traces = inspect_logs.read_archive(archive)
        return self._store_all("inspect", traces, lambda: [CUT_SHORT] if archive.cut else [], None)

    def _read_database(self, wanted: str | None) -> Imported:
        from runopsy_adapter.importers.opencode_database import reading

        with reading(self._path) as database:
            if wanted not in (None, "opencode") or not database.is_opencodes:
                raise NotATrace(f"{self._path} is an SQLite database, and not read as OpenCode's; {_KNOWN}.")
            return self._store_all("opencode", database.traces(), list, None)

    def _reach(self, done: float) -> None:
        self._advance(max(0.0, done - self._done))
        self._done = max(done, self._done)

    def _store_all(
        self, name: str, traces: Iterator[ForeignTrace], gaps: Callable[[], list[str]], source: Any
    ) -> Imported:
        imported = Imported(name)
        if name in _OF_SPANS:  # Any of its runs may have lost spans, and each says so itself.
            for trace in traces:
                self._store_one(imported, trace, list, source)
        elif trace_before := next(traces, None):
            # What is wrong with a file is known at its end, and is a gap of its last run.
            for trace in traces:
                self._store_one(imported, trace_before, list, source)
                trace_before = trace
            self._store_one(imported, trace_before, gaps, source)
        if not imported.runs:
            raise NotATrace(
                f"{self._path} is in the format {name}, but holds no run of an agent that this release can recognise; "
                "docs/importing.md lists what it reads."
            )
        self._reach(self._size)
        imported.gaps = gaps()
        return imported

    def _store_one(self, imported: Imported, trace: ForeignTrace, gaps: Callable[[], list[str]], source: Any) -> None:
        whole_file = trace.content is source
        if whole_file:
            self._share = (0.0, _CHECKING_SHARE)
        content = digest(trace.content, self._store.key)
        # Two rows of one file are two runs, even when they went alike.
        self._repeats[content] += 1
        missing = [*trace.gaps, *gaps()]
        run_id = digest([imported.format, content, self._repeats[content], bool(missing)])[:12]
        imported.runs.append(run_id)
        if is_stored(self._store, run_id):
            return
        if whole_file:
            self._share = (_CHECKING_SHARE, 1 - _CHECKING_SHARE)
        title = f"{self._path.name} {trace.title}".strip()
        with importing(self._store, self._redactor, run_id, title, imported.format) as transcript:
            trace.write(transcript)
            transcript.end(missing)
        imported.new += 1


def import_file(
    store: Store,
    path: Path,
    format_name: str | None = None,
    advance: Callable[[float], None] = lambda _: None,
    redactor: Redactor | None = None,
) -> Imported:
    """`advance` is told of progress, in bytes of the file."""
    wanted, redactor = format_named(format_name), redactor or Redactor()
    try:
        path.stat()
    except OSError as error:
        raise RunopsyError(f"Cannot read the trace: {describe_os_error(error)}.") from None
    try:
        return _Import(store, redactor, path, advance).run(wanted)
    except UnicodeError:
        raise NotATrace(
            f"{path} is in a binary format that this release does not read, or is not UTF-8 text; {_KNOWN}."
        ) from None
    except MALFORMED as error:
        raise RunopsyError(
            f"{path} is laid out in a way that this release cannot read ({type(error).__name__}: {error}); {_KNOWN}."
        ) from None
