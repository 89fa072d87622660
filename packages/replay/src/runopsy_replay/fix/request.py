"""What one run of the pipeline is asked to do: plain data, shown for approval and kept as the run's entry."""

from typing import Annotated

from pydantic import Field

from runopsy_core.run.identity import fingerprint
from runopsy_replay.effects.policy import Record
from runopsy_replay.fix.results import ReproData

STAGES = ("reconstruct", "bisect", "localize", "fix")
NOTES_FILE = "RUNOPSY.md"

Commit = Annotated[str, Field(pattern=r"^[0-9a-f]{40,64}$")]
Seconds = Annotated[float, Field(gt=0, lt=1e9)]


class Config(Record):
    """The `[fix]` table of `runopsy.toml`."""

    test: str = ""
    setup: str = ""
    build: str = ""
    setup_timeout: Seconds = 600.0
    repro_timeout: Seconds = 120.0
    test_timeout: Seconds = 900.0
    model_timeout: Seconds = 300.0
    candidates: Annotated[int, Field(ge=1, le=32)] = 3
    attempts: Annotated[int, Field(ge=1, le=20)] = 3
    max_commits: Annotated[int, Field(ge=1, le=10_000_000)] = 500
    rechecks: Annotated[int, Field(ge=1, le=100)] = 2
    model: str = ""
    notes: str = NOTES_FILE

    @property
    def max_probes(self) -> int:
        """For the search and the bisection together. Only long stretches that do not build come near it."""
        return 6 * self.max_commits.bit_length() + 10


class Repro(Record):
    """The test that tells a bad commit from a good one: a command, or a recording."""

    command: str = ""
    folder: str = "."
    """Where the command runs, from the top of the repository."""
    pinned: list[tuple[str, str]] = []
    """The user's files, by path and digest, that every commit gets as they are today."""
    supplied: list[str] = []
    """Files of HEAD that a commit gets if it lacks them."""
    outside: list[tuple[str, str]] = []
    """Files that the command names outside the repository, with their digests."""
    written: list[tuple[str, str]] = []
    """The test that a model wrote, by path and content."""
    marker: str = ""
    """What that test prints when it fails for the reported reason."""
    run: str = ""
    bundle: str = ""
    check: str = ""
    """Judges the recording and each replay of it. It runs from `folder`, as it is today."""

    def as_data(self) -> ReproData:
        return self.model_dump(mode="json", exclude_defaults=True)


class FixRequest(Record):
    root: str
    head: Commit
    report: str
    repro: Repro | None = None
    """None: a model is to write one."""
    good: Commit | None = None
    until: str = "fix"
    config: Config = Config()
    folder: str = "."
    """Where the set-up, build and test commands run, from the top of the repository."""
    notes: str = ""
    model: str = ""
    jobs: int = 1
    sandboxed: bool = True
    allow_paths: list[str] = []

    @property
    def key(self) -> str:
        """Runs with one key are about one bug at one commit, and each resumes the one before."""
        repro = self.repro and [self.repro.command, self.repro.folder, self.repro.run, self.repro.bundle]
        if repro and self.repro and self.repro.check:
            repro.append(self.repro.check)
        return fingerprint([self.root, self.head, self.report, repro])[:12]

    @property
    def conditions(self) -> dict[str, object]:
        """What a probe's verdict depends on, beside the commit and the repro."""
        named = self.config.model_dump(include={"setup", "build", "repro_timeout", "setup_timeout"})
        return {**named, "folder": self.folder, "sandboxed": self.sandboxed, "allow_paths": self.allow_paths}

    def reaches(self, stage: str) -> bool:
        return STAGES.index(stage) <= STAGES.index(self.until)


class StagePaused(Exception):
    """A stage cannot go on for now, and a later run can resume it."""
