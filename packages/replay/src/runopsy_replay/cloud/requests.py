"""What the store remembers of each request: enough to find its run, read its result and remove its branch."""

import json
import os
import re
import time
from pathlib import Path
from typing import Any

import pyrage
from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.store.layout import FORMAT_VERSION, check_version
from runopsy_core.store.runs import Store
from runopsy_replay.cloud.repository import BRANCH_PREFIX
from runopsy_replay.suites.records import Checkout


class Shown(TypedDict):
    """How the result is to be presented."""

    junit: str | None
    html: str | None
    fail_on_error: bool


class JobOrder(TypedDict, total=False):
    """What the job is told."""

    version: int
    words: list[str]
    """The arguments of its own `replay` command."""
    approved: str | None
    """The digest of the rules that a person approved, for a live model."""
    env: dict[str, str]
    folder: str
    timeout: float
    recipient: str


class JobResult(TypedDict, total=False):
    version: int
    exit_code: int
    report: Any
    errors: str
    folder: str
    runs: list[str]


class CloudRequest(BaseModel):
    model_config = ConfigDict(extra="allow")

    version: int | float | str = FORMAT_VERSION
    id: str
    root: str
    remote: str
    asked: dict[str, object]
    """The command's options, to tell a repeat from another use of the id."""
    shown: Shown
    names: list[str] = []
    """The items, in the order that a local replay has."""
    git: Checkout | None = None
    timeout: float
    ref: str | None = None
    """An existing ref to run, in place of a snapshot."""
    commit: str | None = None
    """The snapshot, for as long as its branch may be on the remote."""
    identity: str = Field(default_factory=lambda: str(pyrage.x25519.Identity.generate()), repr=False)
    """The key that opens the result. It never leaves the store."""
    made: float = Field(default_factory=time.time)
    run: int | None = None
    url: str | None = None
    state: str = "starting"
    replay: str | None = None
    """The id of the result in the store, once it has come home."""

    @property
    def branch(self) -> str:
        return self.ref or BRANCH_PREFIX + self.id

    def summary(self) -> dict[str, object]:
        return {"request": self.id, "state": self.state, "run": self.run, "url": self.url, "branch": self.branch}


def checked_id(text: str) -> str:
    if (
        not re.fullmatch(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*", text)
        or len(text) > 64
        or text == "last"
        or text.endswith(".lock")
    ):
        raise RunopsyError(f"{text!r} cannot name a request; use up to 64 letters and digits, joined by - _ or .")
    return text


class Requests:
    def __init__(self, store: Store) -> None:
        self.store, self.folder = store, store.path / "cloud"

    def _path(self, request_id: str) -> Path:
        return self.folder / f"{checked_id(request_id)}.json"

    def claim(self, request: CloudRequest) -> bool:
        """Save a new request; False if another command got its id first."""
        _ = self.store.key
        with self.store.lock(exclusive=True):
            if self._path(request.id).exists():
                return False
            self.save(request)
        return True

    def save(self, request: CloudRequest) -> None:
        disk.replace(self._path(request.id), request.model_dump_json().encode())

    def forget(self, request: CloudRequest) -> None:
        os.unlink(self._path(request.id))

    def get(self, request_id: str) -> CloudRequest | None:
        path = self._path(request_id)
        try:
            document = json.loads(path.read_bytes())
            check_version(document["version"], str(path))
            return CloudRequest.model_validate(document)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise RunopsyError(f"{path} is damaged; remove it, and replay again.") from None

    def all(self) -> list[CloudRequest]:
        """Newest first."""
        found = (self.get(path.stem) for path in self.folder.glob("*.json"))
        return sorted(filter(None, found), key=lambda request: -request.made)

    def load(self, name: str) -> CloudRequest:
        request = next(iter(self.all()), None) if name == "last" else self.get(name)
        if request is None:
            raise RunopsyError(f"There is no request {name!r} in {self.store.path}; `runopsy cloud status` lists them.")
        return request
