"""What the operator chose for a server, and the choices that are refused."""

import ipaddress
import socket
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from runopsy_core.errors import Refused, RunopsyError
from runopsy_replay.scenarios import transcript

TOKEN_VARIABLE = "RUNOPSY_CONTROL_TOKEN"
_SHORTEST_EXPOSED_TOKEN = 16


class Binding(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Limits(NamedTuple):
    """All but the first are for each session."""

    sessions: int = 32
    ttl: float = 86400
    processes: int = 128
    memory: int = 512_000_000
    disk: int = 256_000_000
    transcript: int = transcript.MAX_BYTES


_LEAST = Limits(sessions=1, ttl=1, processes=16, memory=32_000_000, disk=1_000_000, transcript=1000)
"""With less, the shell itself would not start."""


def megabytes(size: int) -> str:
    return f"{size / 1e6:.4g} MB"


@dataclass(frozen=True)
class Hosting:
    token: str = field(repr=False)
    control: Binding
    ssh: Binding
    advertised: Binding | None
    beyond_loopback: bool
    folders: list[Path]
    shown: list[Path]
    limits: Limits

    def __post_init__(self) -> None:
        if not self.token:
            raise RunopsyError(f"Set {TOKEN_VARIABLE} to a secret, such as the output of `openssl rand -hex 32`.")
        if self.beyond_loopback and len(self.token) < _SHORTEST_EXPOSED_TOKEN:
            raise Refused(f"Beyond loopback, {TOKEN_VARIABLE} needs {_SHORTEST_EXPOSED_TOKEN} characters or more.")
        for name, given, least in zip(Limits._fields, self.limits, _LEAST, strict=True):
            if given < least:
                raise RunopsyError(f"--max-{name} is too small for a session; give at least {least}.")
        for path in (*self.folders, *self.shown):
            if not path.exists():
                raise RunopsyError(f"There is no {path}; check the path.")

    def resolve(self, address: Binding) -> tuple[socket.AddressFamily, Binding]:
        """The very address to listen on, if it is allowed."""
        try:
            family, _, _, _, (host, *_) = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        except (OSError, UnicodeError):
            raise RunopsyError(f"There is no host {address.host!r}; give an address of this machine.") from None
        if not (self.beyond_loopback or ipaddress.ip_address(host).is_loopback):
            raise Refused(
                f"Other machines could reach {address}. Read the security model in docs/scenarios.md, "
                "then add --beyond-loopback."
            )
        return family, Binding(str(host), address.port)
