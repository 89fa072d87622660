"""Applies a substitution to everything in a bundle: request, rows, mocks and files."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

from runopsy_adapter.wire import bodies
from runopsy_core.files.databases import MAGIC
from runopsy_core.run.records import Entry, called_function
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.blobs import content_digest
from runopsy_core.values.trees import Tree
from runopsy_replay.bundles import sqlite_files
from runopsy_replay.bundles.bundle import Bundle, BundledRun
from runopsy_replay.bundles.records import BundleManifest
from runopsy_replay.bundles.signature import recorded_signature
from runopsy_replay.databases.catalog import Fixture, TableRows
from runopsy_replay.privacy.phrases import Substitution

_REQUEST_FRAME = ("method", "scheme", "root_path")
_SQL_FRAME = ("columns", "types", "status", "zone", "python")


def as_text(content: bytes) -> str | None:
    with contextlib.suppress(UnicodeDecodeError):
        return None if b"\0" in content else content.decode()
    return None


def across_events(result: Tree, redactor: Redactor) -> Tree:
    """A streamed reply spells a name a few letters an event."""
    if type(result) is dict and "status" in result and type(result.get("text")) is str:
        rewritten = bodies.response_tree(result["text"].encode(), redactor)
        return {**result, "text": rewritten.get("text", result["text"])}
    return result


def _rewritten_file(content: bytes, substitution: Substitution) -> bytes | None:
    """None for a file that cannot be looked into."""

    def swap(value: Any) -> Any:
        is_blob = type(value) is bytes
        return substitution.text(value.decode("latin-1")).encode("latin-1") if is_blob else substitution.tree(value)

    if content.startswith(MAGIC):
        return sqlite_files.with_values(content, swap)
    text = as_text(content)
    return None if text is None else substitution.text(text).encode()


def _except(holder: Tree, frame: tuple[str, ...], change: Callable[[Tree], Tree]) -> Tree:
    changed = change(holder)
    return {**changed, **{key: holder[key] for key in frame if key in holder}} if type(holder) is dict else changed


def _rewritten_run(run: BundledRun, substitution: Substitution) -> BundledRun:
    change = substitution.tree
    calls = [{**call, "r": across_events(call["r"], substitution)} if "r" in call else call for call in run.calls]
    new = replace(run, calls=calls).mapped(change)
    for call, was in zip(new.calls, run.calls, strict=True):
        if call["k"] != "http":
            call["n"] = was["n"]
        if call["k"] == "sql":
            call |= {"m": was.get("m"), **({"r": _except(was["r"], _SQL_FRAME, change)} if "r" in was else {})}
    # A framework's memory is named after its conversation, which may be named after a person.
    new.values = [{**it, "c": change(it["c"])} if it["c"].endswith(":memory") else it for it in new.values]
    entry = {key: change(was) if key in ("args", "kwargs", "argv") else was for key, was in (run.entry or {}).items()}
    if (function := called_function(run.entry)) and "protocol" in function:
        entry["kwargs"] = _except(function["kwargs"], _REQUEST_FRAME, change)
    new.entry = cast(Entry, entry) if entry else None
    new.notes |= {
        key: run.notes[key] for key in ("code", "python", "tool_sources", "key_variables") if key in run.notes
    }
    new.header |= {key: run.header[key] for key in ("workspace",) if key in run.header}
    return new


def _rewritten_table(table: TableRows, substitution: Substitution) -> TableRows:
    # A pseudonym for a date or an address is still one; any other would not load into such a column.
    columns = (column for column in table.get("columns", ()) if column.get("keep"))
    frame = tuple(column["name"] for column in columns if str(column.get("type")).lower() not in ("inet", "date"))
    rows = [
        {name: item if name in frame else substitution.tree(item) for name, item in row.items()}
        for row in table["rows"]
    ]
    return {**table, "rows": rows}


def rewrite(
    bundle: Bundle, substitution: Substitution, keeps: Callable[[str], bool], *, code: bool = True
) -> tuple[Bundle, list[str]]:
    """A file that cannot be looked into is left out, unless `keeps` its path. Returns those paths too.

    Without `code`, Python files stay as they are.
    """
    rewritten = {digest: _rewritten_file(content, substitution) for digest, content in bundle.files.items()}
    files: dict[str, bytes] = {}
    left_out: dict[str, None] = {}

    def moved(delta: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for path, entry in delta.items():
            name = path if path.endswith(".py") else substitution.text(path)
            if entry and entry[0] in "fr":
                content = rewritten[entry[2]] if code or not path.endswith(".py") else None
                if content is None and not keeps(path):
                    left_out[path] = None
                    continue
                content = bundle.files[entry[2]] if content is None else content
                files[digest := content_digest(content)] = content
                entry = [entry[0], entry[1], digest]
            elif entry and entry[0] == "l":
                entry = [entry[0], entry[1], substitution.text(entry[2])]
            yield name, entry

    runs = [_rewritten_run(run, substitution) for run in bundle.recordings]
    for run in runs:
        run.checkpoints = [{**point, "files": dict(moved(point["files"]))} for point in run.checkpoints]
    databases: list[Fixture] = [
        {**database, "tables": [_rewritten_table(table, substitution) for table in database["tables"]]}
        for database in bundle.databases
    ]
    unread = [f"{path} is not text, so it could not be pseudonymised and was left out" for path in left_out]
    manifest: BundleManifest = {**bundle.manifest, "signature": recorded_signature(runs[0])}
    manifest["unhooked"] = substitution.tree([*manifest["unhooked"], *unread])
    return replace(
        bundle,
        manifest=manifest,
        run=runs[0],
        ancestors=runs[1:],
        files=files,
        databases=databases,
        flags={name: substitution.text(text) for name, text in bundle.flags.items()},
        settings={name: substitution.text(text) for name, text in bundle.settings.items()},
    ), list(left_out)
