"""The kernel's wall around `guard`. One is trusted only after a probe has failed to connect and to write inside it."""

import errno
import functools
import json
import os
import socket
import sys
from collections.abc import Sequence
from typing import Literal

from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.processes.running import run_process
from runopsy_replay.isolation.access import Access
from runopsy_replay.isolation.kernel.attempts import Caller, Reach, Write
from runopsy_replay.isolation.kernel.watch import Watch, can_watch

Wall = Literal["landlock", "seatbelt"]
_PROBE = """
import _socket, sys
port, outside, inside = sys.argv[1:]
for attempt in (lambda: _socket.socket().connect(("127.0.0.1", int(port))), lambda: open(outside, "w")):
    try:
        attempt()
    except OSError:
        continue
    sys.exit(1)
open(inside, "w")
"""


def command(access: Access, argv: Sequence[str], cwd: str) -> list[str]:
    """On Linux it is the fork's `Watch` that raises the wall."""
    return _under_seatbelt(access, argv) if working_wall() == "seatbelt" else list(argv)


def _under_seatbelt(access: Access, argv: Sequence[str]) -> list[str]:
    def quoted(path: str) -> str:
        return json.dumps(os.path.realpath(path), ensure_ascii=False)

    rules = ["(version 1)", "(allow default)", "(deny network-outbound)"]
    rules += [f"(allow network-outbound (remote unix-socket (path-literal {quoted(it)})))" for it in access.sockets]
    rules.append(f"(allow network-outbound (remote unix-socket (subpath {quoted(str(access.temporary))})))")
    rules += [f'(allow network-outbound (remote ip "{address}"))' for address in access.addresses]
    if not access.writes_anywhere:
        rules += [
            "(deny file-write*)",
            *(f"(allow file-write* (subpath {quoted(it)}))" for it in access.writable_paths()),
        ]
    rules += [f"(deny file-read* (subpath {quoted(path)}))" for path in access.unreadable]
    return ["/usr/bin/sandbox-exec", "-p", "\n".join(rules), *argv]


class _ProbesJudge:
    """It lets every write go on, so that Landlock alone is what refuses one."""

    has_seen_a_write = False

    def refusal(self, caller: Caller, attempt: Reach | Write) -> int:
        self.has_seen_a_write |= isinstance(attempt, Write)
        return errno.ECONNREFUSED if isinstance(attempt, Reach) else 0

    def may_look_up(self, caller: Caller, server: Reach) -> bool:
        return False

    def refused_look_up(self, name: str) -> None:
        return None

    def refused_unread(self) -> None:
        return None


@functools.cache
def working_wall() -> Wall | None:
    if not (can_watch() or sys.platform == "darwin"):
        return None
    with scratch_folder("probe") as folder, socket.create_server(("127.0.0.1", 0)) as server:
        (access := Access(folder / "tmp")).temporary.mkdir()
        outside, inside = folder / "outside", access.temporary / "inside"
        argv = [sys.executable, "-IS", "-c", _PROBE, str(server.getsockname()[1]), str(outside), str(inside)]
        if not can_watch():
            return "seatbelt" if _succeeds(_under_seatbelt(access, argv)) and inside.exists() else None
        watch, judge = Watch(access, is_the_wall=True), _ProbesJudge()
        watch.begin(judge)
        try:
            return "landlock" if _succeeds(watch.entered(argv)) and judge.has_seen_a_write else None
        finally:
            watch.close()


def _succeeds(argv: list[str]) -> bool:
    try:
        return run_process(argv, capture_errors=True, timeout=20).exit_code == 0
    except RunopsyError:
        return False
