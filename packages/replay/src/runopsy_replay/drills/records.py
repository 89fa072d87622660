"""What is kept of each session: `drills/ID/session.json` in the store, beside its transcript."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.store.layout import check_version
from runopsy_replay.scenarios.attempts import AttemptResult
from runopsy_replay.scenarios.transcript import read_cast, was_cut

FILE_NAME = "session.json"
TRANSCRIPT = "transcript.cast"


class _Versioned(BaseModel):
    version: int = 1


class DrillSession(_Versioned):
    id: str
    scenario: str
    scenario_version: str
    folder: Path
    """The scenario's."""
    variant: str
    trainee: str | None
    public_key: str
    created_at: AwareDatetime
    expires_at: AwareDatetime
    status: Literal["waiting", "active", "ended", "expired"] = "waiting"
    outcome: str | None = None
    """None until it ends, and for good if nobody came."""
    reason: str = ""
    seconds: float = 0
    hints: int = 0
    transcript_truncated: bool = False

    @property
    def is_open(self) -> bool:
        return self.status in ("waiting", "active")

    def is_due(self, now: datetime) -> bool:
        return self.is_open and now >= self.expires_at


def save_session(root: Path, session: DrillSession) -> None:
    disk.replace(root / session.id / FILE_NAME, session.model_dump_json(indent=2).encode() + b"\n")


def load_session(path: Path) -> DrillSession:
    try:
        check_version(_Versioned.model_validate_json(data := path.read_bytes()).version, str(path))
        session = DrillSession.model_validate_json(data)
    except ValueError:
        raise RunopsyError(f"{path} is damaged; restore it, or remove its folder.") from None
    if session.id != path.parent.name:
        raise RunopsyError(f"{path} belongs to another session; remove its folder.")
    return session


def result_of_session(session: DrillSession, transcript: bytes) -> AttemptResult:
    cast = read_cast(transcript)
    return AttemptResult(
        version=1,
        scenario=session.scenario,
        scenario_version=session.scenario_version,
        variant=session.variant,
        model="human",
        attempt=1,
        outcome=session.outcome or "unavailable",
        reason=session.reason,
        seconds=session.seconds,
        tokens=None,
        cost=None,
        hints=session.hints,
        session=session.id,
        trainee=session.trainee,
        transcript=cast,
        transcript_truncated=was_cut(cast),
    )
