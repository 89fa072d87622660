"""A bundle may come from a stranger: its shape and every path in it are checked before any of it is used."""

import functools
import posixpath
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, TypeAdapter
from typing_extensions import TypedDict

from runopsy_core.run.model import Header, Step
from runopsy_core.run.records import CommandEntry, Event, FunctionEntry, entry_paths
from runopsy_core.store.blobs import content_digest
from runopsy_core.values.trees import plain
from runopsy_replay.bundles.bundle import PAYLOAD_KEYS, ROOT, Bundle, BundledRun
from runopsy_replay.bundles.records import BundledCheckpoint, BundledEnding, BundledGap, Clock, FileEntry, Variables
from runopsy_replay.bundles.signature import recorded_signature
from runopsy_replay.databases.catalog import TableRow


class Unusable(Exception):
    """What is wrong with a bundle, to follow its name in a sentence."""


class _Value(TypedDict):
    c: str
    a: str
    v: Any
    p: NotRequired[int]


class _Check(TypedDict):
    command: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    fails: bool


class _Notes(TypedDict, total=False):
    check: _Check
    code: dict[str, str]
    stop: dict[str, object]
    commit: str
    session: dict[str, str]


def conforms(kind: Any, value: object) -> None:
    _adapter(kind).validate_python(value)


@functools.cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def is_relative(path: str) -> bool:
    return "\0" not in path and all(part not in ("", ".", "..") for part in path.split("/"))


def is_rooted(path: str) -> bool:
    return path == ROOT or (path.startswith(f"{ROOT}/") and is_relative(path[1:]))


def link_stays_inside(path: str, target: str) -> bool:
    """A `..` after a name could climb out through another link, so it may only lead."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs_late = ".." in parts[parts.count("..") :]
    landing = posixpath.normpath(posixpath.join(posixpath.dirname(path), target))
    return not (climbs_late or "\0" in target or landing.split("/")[0] in ("", ".."))


def outside(path: str) -> Unusable:
    return Unusable(f"names the path {path[:200]!r}, which is outside the bundle")


def check(bundle: Bundle) -> None:
    """Raises `Unusable`, or what pydantic or a missing key raises."""
    conforms(Clock, bundle.env)
    conforms(Variables, bundle.settings | bundle.flags)
    conforms(list[dict[Literal["rows"], list[TableRow]]], [{"rows": table["rows"]} for table in bundle.tables])
    if (folder := bundle.manifest.get("folder")) and not is_relative(folder):
        raise outside(folder)
    for run in bundle.recordings:
        _check_shapes(run)
        if not str(run.header["id"]).isalnum():
            raise outside(run.header["id"])
        _check_calls(run.calls)
        _check_paths(run)
        plain([run.ending, run.entry, run.values])
        recorded_signature(run)
    if missing := bundle.named_files() - bundle.files.keys():
        raise Unusable(f"was altered: it lacks the file {min(missing)}")
    for digest, content in bundle.files.items():
        if content_digest(content) != digest:
            raise Unusable(f"was altered: the file {digest} does not hold what its name says")


def _check_shapes(run: BundledRun) -> None:
    conforms(Header, run.header)
    conforms(list[_Value], run.values)
    conforms(list[BundledCheckpoint], run.checkpoints)
    conforms(list[dict[str, FileEntry | None]], [point["files"] for point in run.checkpoints])
    conforms(list[BundledGap], run.gaps)
    conforms(BundledEnding, {**run.ending, "status": run.ending["status"]})
    conforms(_Notes, run.notes)
    if entry := run.entry:
        conforms(CommandEntry if entry["kind"] == "command" else FunctionEntry, entry)
        if entry["kind"] == "command" and not entry["argv"]:
            raise Unusable("is damaged: its command is empty")


def _check_calls(calls: list[Event]) -> None:
    last = 0
    for step in _adapter(list[Step]).validate_python([{**call, "vault": None} for call in calls]):
        if step.index <= last or (step.parent or 0) >= step.index:
            raise Unusable(f"is damaged: step {step.index} is out of order")
        last = step.index
    plain([call.get(key) for call in calls for key in PAYLOAD_KEYS])


def _check_paths(run: BundledRun) -> None:
    places = [run.header.get("workspace"), *entry_paths(run.entry), run.notes.get("session", {}).get("cwd")]
    for path in (*places, *run.notes.get("code", ())):
        if path is not None and not is_rooted(path):
            raise outside(path)
    for point in run.checkpoints:
        for path, found in point["files"].items():
            if not is_relative(path):
                raise outside(path)
            if found and found[0] == "l" and not link_stays_inside(path, found[2]):
                raise outside(found[2])
