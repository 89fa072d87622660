"""What a fork and its parent tell each other. Paths are as the fork's process sees them."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import SkipValidation
from typing_extensions import TypedDict

from runopsy_core.run.records import Entry
from runopsy_core.store.runs import Run
from runopsy_replay.effects.policy import Record
from runopsy_replay.routing.spec import ReplaySpec


class Connect(TypedDict):
    op: Literal["connect"]
    socket: tuple[int, int] | None
    """Its family and type; None to reach a host by its name."""
    address: Any
    timeout: float | None
    permit: Literal["request", "allowed"] | None
    """What the router gave the call in progress. With none, only a host that the plan allows is reached."""
    destination: str | None
    """The host and port of the request that the router let through."""


class Open(TypedDict):
    """The fork step has come, so the plan's hosts and paths open."""

    op: Literal["open"]


class Resolve(TypedDict):
    op: Literal["resolve"]
    query: list[Any]


class Ask(TypedDict):
    op: Literal["ask"]
    question: str


class Stopping(TypedDict):
    """The fork has been halted, and is to be killed if it has not ended in `grace` seconds."""

    op: Literal["stopping"]
    grace: float


class Watch(TypedDict):
    """Answered only when the fork is over."""

    op: Literal["watch"]


class UseService(TypedDict):
    op: Literal["service"]
    name: str
    request: object


Message = Connect | Open | Resolve | Ask | Stopping | Watch | UseService
Service = Callable[[Any], object]
Services = Mapping[str, Callable[[Run, ReplaySpec], AbstractContextManager[Service]]]
"""What the parent does on a fork's behalf. Each is entered at its first request, and left when the fork has ended."""


def offline_error() -> OSError:
    return ConnectionRefusedError(111, "this replay is offline")


class Environment(Record):
    """What a bundle's program had around it."""

    variables: dict[str, str]
    defaults: dict[str, str]
    seed: int | None
    wsgi: bool


class ScratchDatabases(Record):
    postgres: bool
    sqlite: dict[str, str]
    """Each file's content, in base64."""
    unread: list[str]


class ChildConfig(Record):
    spec: ReplaySpec
    run: str
    """The fork's own id."""
    store: str
    scratch: str
    entry: SkipValidation[Entry]
    settings: dict[str, Any]
    workspace: str | None = None
    start: str | None = None
    """The digest of the first checkpoint."""
    lent: list[str] = []
    writable: list[str] = []
    read_only: list[str] = []
    """Exceptions within `writable`; the longest match decides."""
    layered_home: list[str] = []
    """The member of `writable`, if any, that stands in for the home folder. What is written there is thrown away."""
    closed: list[str] = []
    """Allowed paths that cannot be written before the fork step."""
    relays: dict[str, str] = {}
    """An address inside the sandbox -> the allowed host that it leads to."""
    environment: Environment | None = None
    databases: ScratchDatabases | None = None

    @classmethod
    def read(cls, path: str) -> Self:
        return cls.model_validate_json(Path(path).read_bytes())
