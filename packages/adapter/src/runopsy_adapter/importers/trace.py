"""What every importer produces, and how that becomes a run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from runopsy_core import disk
from runopsy_core.identity import fingerprint
from runopsy_core.redaction import Redactor
from runopsy_core.store import Store
from runopsy_core.values import encode
from runopsy_core.writer import RunWriter


@dataclass
class ImportedStep:
    kind: str
    name: str
    args: Any
    result: Any = None
    status: str = "in_doubt"
    about: dict[str, Any] | None = None
    seen: dict[str, Any] | None = None


@dataclass
class Trace:
    title: str
    steps: list[ImportedStep] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    output: Any = None
    status: str = "unknown"
    source: Any = None
    """What the trace was read from. The same source is the same run."""


@contextlib.contextmanager
def _whole_or_nothing(writer: RunWriter) -> Iterator[None]:
    try:
        yield
    except BaseException:
        disk.remove_tree(writer.folder)
        raise
    finally:
        writer.close()


def store_trace(store: Store, redactor: Redactor, trace: Trace, format_name: str) -> str:
    run_id = fingerprint(encode(trace.source), store.key)[:12]
    if store.run_folder(run_id).exists():
        return run_id
    writer = store.create_run("import", redactor, title=trace.title, run_id=run_id, format=format_name)
    with _whole_or_nothing(writer):
        for index, step in enumerate(trace.steps, 1):
            call = {"t": "call", "i": index, "k": step.kind, "n": redactor.text(step.name), "a": index - 1}
            writer.write({**call, "args": writer.payload(encode(step.args)), "m": step.about})
            if step.status != "in_doubt":
                result = writer.payload(encode(step.result))
                writer.write({"t": "done", "i": index, "s": step.status, "r": result, "f": step.seen})
        for gap in trace.gaps:
            writer.gap(gap)
        writer.end(trace.status, output=encode(trace.output))
    return run_id
