"""What runs first inside each of an attempt's sandboxes.

The services have a sandbox to themselves, so a player can neither replace nor outlive them. Their
ports reach the other sandboxes through unix sockets in a shared folder.
"""

import contextlib
import functools
import json
import os
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import start_process
from runopsy_replay.isolation.relay import host_and_port, relay


class Role(TypedDict, total=False):
    role: Literal["services", "play", "ask"]
    services: list[Any]
    sockets: str
    log: str
    patience: int
    relays: dict[str, str]
    argv: Sequence[str]
    control: str
    ask: str


def connect_unix(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(path)
    return connection


def _host_services(order: Role) -> int:
    with open(order["log"], "ab") as log:
        for service in order["services"]:
            start_process(["/bin/sh", "-c", service["command"]], stdout=log, stderr=log, start_new_session=False)
    for service in order["services"]:
        listener = socket.create_server(f"{order['sockets']}/{service['port']}", family=socket.AF_UNIX)
        relay(listener, functools.partial(socket.create_connection, ("127.0.0.1", service["port"])))
    signal.alarm(order["patience"])
    for service in order["services"]:
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", service["port"])):
                break
            signal.sigtimedwait([], 0.02)
    signal.alarm(0)
    Path(order["sockets"], "ready").touch()
    signal.pause()
    return 0


def _play(order: Role) -> int:
    for address, path in order["relays"].items():
        relay(socket.create_server(host_and_port(address)), functools.partial(connect_unix, path))
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the player's shell.
    try:
        code = start_process(order["argv"], stdin=None, start_new_session=False).wait()
    except RunopsyError as error:
        print(error, file=sys.stderr)
        return 127
    return code if code >= 0 else 128 - code


def _ask(order: Role) -> int:
    """`restart-services`, `hint` and `clock`: the parent answers."""
    with connect_unix(order["control"]) as line, line.makefile() as answer:
        line.sendall(order["ask"].encode() + b"\n")
        print(answer.read())
    return 0


def main() -> None:
    order = json.loads(os.environ.pop("RUNOPSY_INSIDE"))
    sys.exit({"services": _host_services, "play": _play, "ask": _ask}[order["role"]](order))


if __name__ == "__main__":
    main()
