"""How a recording names an MCP server, for the fork and for its parent."""

import os
from typing import NamedTuple, TypedDict


class Server(NamedTuple):
    transport: str
    address: str


class StartServer(TypedDict):
    """What a fork asks of its parent."""

    argv: list[str]
    env: dict[str, str]
    cwd: str


def command_line(command: str, args: list[str]) -> str:
    """How a stdio server is named in a recording; the folder of its program differs between machines."""
    return " ".join([os.path.basename(command), *args])
