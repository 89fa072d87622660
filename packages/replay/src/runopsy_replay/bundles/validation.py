"""A bundle may come from a stranger: its shape and every path in it are checked before any of it is used."""

import posixpath
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, TypeAdapter

from runopsy_core.blobs import content_digest
from runopsy_core.model import Header, RunStatus, Step
from runopsy_core.trees import plain
from runopsy_replay.bundles.bundle import PAYLOAD_KEYS, ROOT, Bundle, Json, Recording
from runopsy_replay.bundles.phrases import MAX_PHRASE_WORDS
from runopsy_replay.bundles.signature import recorded_signature


class Unusable(Exception):
    """What is wrong with a bundle, to follow its name in a sentence."""


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class _Signature(_Open):
    id: Annotated[str, Field(pattern=r"^\w{1,64}$")]
    type: str
    message: str
    at: str | None


class _Lock(_Open):
    file: str
    sha256: str


class _Constant(_Open):
    digest: str
    pseudonym: Annotated[list[str], Field(min_length=1, max_length=MAX_PHRASE_WORDS)]


class Manifest(_Open):
    constants: list[_Constant] = []
    signature: _Signature | None
    commit: Annotated[str, Field(pattern=r"^\w[\w./+-]*$")] | None
    folder: str = ""
    lock: _Lock | None
    created: AwareDatetime
    expires: AwareDatetime | None
    complete: bool
    unhooked: list[str]
    rerun: list[int] = []
    members: dict[str, str]


class _Entry(_Open):
    cwd: str
    argv: list[Any] = []


class _Function(_Entry):
    kind: Literal["function", "live"]
    target: str
    file: str | None
    path: list[str] = []
    args: list[Any]
    kwargs: dict[str, Any]


class _Command(_Entry):
    kind: Literal["command"]
    argv: Annotated[list[Any], Field(min_length=1)]


class _Value(_Open):
    c: str
    a: str
    v: Any
    p: int = 0


class _Checkpoint(_Open):
    when: str
    i: int
    files: dict[str, tuple[Literal["f", "r", "d", "l", "u"], int, str] | None]


class _Gap(_Open):
    why: str


class _Ending(_Open):
    status: RunStatus
    exit_code: int | None = None


class _Notes(_Open):
    code: dict[str, str] = {}
    stop: dict[str, Any] = {}


class _Recording(_Open):
    header: Header
    values: list[_Value]
    checkpoints: list[_Checkpoint]
    gaps: list[_Gap]
    ending: _Ending
    notes: _Notes


class _Table(_Open):
    name: str
    rows: list[dict[str, Any]]


class _Database(_Open):
    dialect: str
    tables: list[_Table]


class _Env(_Open):
    clock: Annotated[float, Field(strict=True, ge=0, lt=1e11)]
    timezone: str | None = None
    random_seed: int | None = None
    variables: dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]]
    databases: list[_Database]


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
    _Env.model_validate({**bundle.env, "variables": bundle.settings | bundle.flags, "databases": bundle.databases})
    if (folder := bundle.manifest.get("folder")) and not is_relative(folder):
        raise outside(folder)
    for run in bundle.recordings:
        _Recording.model_validate(vars(run))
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


def _check_calls(calls: list[Json]) -> None:
    last = 0
    for step in TypeAdapter(list[Step]).validate_python([{**call, "vault": None} for call in calls]):
        if step.index <= last or (step.parent or 0) >= step.index:
            raise Unusable(f"is damaged: step {step.index} is out of order")
        last = step.index
    plain([call.get(key) for call in calls for key in PAYLOAD_KEYS])


def _check_paths(run: Recording) -> None:
    entry = run.entry
    if entry:
        (_Command if entry["kind"] == "command" else _Function).model_validate(entry)
    places = [entry.get("cwd"), entry.get("file"), run.header.get("workspace"), *entry.get("path", ())]
    for path in (*places, *run.notes.get("code", ())):
        if path is not None and not is_rooted(path):
            raise outside(path)
    for point in run.checkpoints:
        for path, found in point["files"].items():
            if not is_relative(path):
                raise outside(path)
            if found and found[0] == "l" and not link_stays_inside(path, found[2]):
                raise outside(found[2])
