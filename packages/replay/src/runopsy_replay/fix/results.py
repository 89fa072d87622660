"""What the pipeline's stages and commands give. A run stores these as JSON, and a fork may replace any of them."""

from typing import Any, NotRequired, TypedDict

from runopsy_replay.fix.edits import Edit

ReproData = Any
"""A `Repro` as JSON, without its defaults."""


class Probe(TypedDict):
    outcome: str
    """`passed`, `failed`, `timed out` or `untestable`."""
    why: str
    load_errors: list[str]
    output: str
    marked: NotRequired[bool]


class SuiteCounts(TypedDict):
    why: NotRequired[str]
    failed: list[str]
    passed: int
    complete: bool


class SuiteRun(SuiteCounts):
    exit_code: int
    timed_out: bool
    output: str


class Culprit(TypedDict):
    commit: str
    parents: list[str]
    author: str
    date: str
    subject: str


class Variation(TypedDict):
    """The failing input with `new` in place of `old`."""

    old: str
    new: str
    outcome: str
    """With the patch it `passes` or `fails`. It is `not failing` if the unpatched code does not show the bug on it."""


class CandidatePatch(TypedDict, total=False):
    number: int
    summary: str
    edits: list[Edit]
    outcome: str
    reason: str
    lines: int
    bytes: int
    files: list[str]
    added_tests: list[str]
    variations: list[Variation]


class StageResult(TypedDict, total=False):
    """Each stage fills `status`, and its own keys."""

    status: str
    message: str
    repro: ReproData
    failure: Probe
    culprit: Culprit
    probes: list[dict[str, str]]
    suspects: list[str]
    log: str
    file: str
    line: int
    text: str
    cause: str
    edits: list[Edit]
    winner: int
    candidates: list[CandidatePatch]
    failing_before: list[str]


Results = dict[str, StageResult]


class FixReport(TypedDict):
    """The `--json` document."""

    status: str
    first_bad_commit: str | None
    location: dict[str, object] | None
    patch: str | None
    message: str | None
    run: str | None
    stages: dict[str, str]
    repro_command: str | None
    probes: int
    suspects: list[str]
    candidates: list[CandidatePatch]
    winner: int | None
    files: dict[str, str]
