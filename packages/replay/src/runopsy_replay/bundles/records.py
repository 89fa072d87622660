"""The records inside a bundle. `validation` checks a stranger's against these same types."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import AfterValidator, AwareDatetime, Field, TypeAdapter
from typing_extensions import TypedDict

from runopsy_core.run.model import RunStatus
from runopsy_core.values.trees import Tree
from runopsy_replay.privacy.phrases import MAX_PHRASE_WORDS

Timestamp = Annotated[str, AfterValidator(lambda text: TypeAdapter(AwareDatetime).validate_python(text) and text)]
Variables = dict[Annotated[str, Field(pattern=r"^[^=\x00]+$")], Annotated[str, Field(pattern=r"^[^\x00]*$")]]
FileEntry = tuple[Literal["f", "r", "d", "l", "u"], int, str]


class Signature(TypedDict):
    id: Annotated[str, Field(pattern=r"^\w{1,64}$")]
    type: str
    message: str
    at: str | None


class Lock(TypedDict):
    file: str
    sha256: str


class Constant(TypedDict):
    digest: str
    pseudonym: Annotated[list[str], Field(min_length=1, max_length=MAX_PHRASE_WORDS)]
    case: NotRequired[str]


class CheckedAs(TypedDict):
    verdict: str
    changed_by: list[str]


class BundleManifest(TypedDict):
    repro_version: int | float | str
    signature: Signature | None
    commit: Annotated[str, Field(pattern=r"^\w[\w./+-]*$")] | None
    folder: NotRequired[str]
    lock: Lock | None
    created: Timestamp
    expires: Timestamp | None
    complete: bool
    unhooked: list[str]
    rerun: NotRequired[list[int]]
    constants: NotRequired[list[Constant]]
    pseudonymised: NotRequired[bool]
    kept: NotRequired[list[str]]
    self_check: NotRequired[CheckedAs]
    check_seal: NotRequired[str]
    """By which the store that packed a check knows it for its own."""
    shrunk: NotRequired[bool]
    coding_agent: NotRequired[str]
    """Its name and version."""


class Clock(TypedDict):
    clock: Annotated[float, Field(strict=True, ge=0, lt=1e11)]
    timezone: NotRequired[str | None]
    random_seed: NotRequired[int | None]


class BundledCheckpoint(TypedDict):
    when: str
    i: int
    files: dict[str, Any]
    """Each path's `FileEntry` as a list, or None."""


class BundledGap(TypedDict):
    why: str
    i: NotRequired[int | None]


class BundledEnding(TypedDict, total=False):
    status: RunStatus
    exit_code: int | None
    output: Tree
    error: Tree
