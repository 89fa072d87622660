"""What code does past the other seams, as Python's audit events report it.

The recorder notes these events; a fork's guard may refuse them.
"""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import unquote

from runopsy_adapter import calls
from runopsy_adapter.calls import AuditEvent

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_DEVICES = ("/dev/null", "/dev/tty", "/dev/stdout", "/dev/stderr", "/dev/fd/", "/dev/pts/", "/dev/ptmx", "/dev/shm/")
_MACHINE_QUERIES = re.compile(r"(/s?bin/)?(uname( -\w+)?|lsb_release -a|ldconfig -p|file -b [\w/.-]+)")
"""Libraries run these to describe the machine. They change nothing."""


def describe_address(address: Any) -> str:
    return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else os.fsdecode(address).replace("\0", "@")


def _write(path: Any, folder: Any = None, *, follow: bool = True) -> list[AuditEvent]:
    if isinstance(path, int):
        return []
    name = os.fsdecode(path)
    if isinstance(folder, int) and folder >= 0:
        name = os.path.join(os.path.realpath(f"/dev/fd/{folder}"), name)
    if os.path.abspath(name).startswith(_DEVICES):
        return []
    parent, last = os.path.split(name.rstrip("/"))
    real = os.path.realpath(name) if follow or last in (".", "..") else os.path.join(os.path.realpath(parent), last)
    return [] if "/__pycache__" in real else [AuditEvent("write", real)]


def _open(path: Any, mode: Any, flags: int) -> list[AuditEvent]:
    # `tempfile` tries a folder out by writing a file there, and opens unnamed files by their folder.
    if not flags & _WRITING or sys._getframe(2).f_code.co_name == "_get_default_tempdir":
        return []
    return [] if not isinstance(path, int) and os.path.isdir(path) else _write(path)


def database_path(name: Any) -> str | None:
    """The file behind a name given to `sqlite3.connect`; None for a database in memory."""
    text = os.fsdecode(name)
    if text.startswith("file:"):
        text, _, options = text[5:].partition("?")
        text = "" if "mode=memory" in options else unquote(text.removeprefix("//localhost").removeprefix("//"))
    return None if text in ("", ":memory:") else os.path.realpath(text)


def _spawn(command: Any) -> list[AuditEvent]:
    single = isinstance(command, str | bytes | os.PathLike)
    line = os.fsdecode(command) if single else shlex.join(map(os.fsdecode, command))
    return [] if _MACHINE_QUERIES.fullmatch(line) else [AuditEvent("spawn", line)]


def _send(sock: Any, address: Any) -> list[AuditEvent]:
    return [] if address is None else [AuditEvent("connect", describe_address(address))]


_EVENTS: dict[str, Callable[..., Iterable[AuditEvent]]] = {
    "open": _open,
    "os.mkdir": lambda path, mode, folder: [] if folder in (None, -1) and os.path.isdir(path) else _write(path, folder),
    "os.remove": lambda path, folder: _write(path, folder, follow=False),
    "os.rmdir": lambda path, folder: _write(path, folder, follow=False),
    "os.rename": lambda old, new, a, b: _write(old, a, follow=False) + _write(new, b, follow=False),
    "os.broker": lambda old, new, a, b: _write(old, a) + _write(new, b, follow=False),
    "os.symlink": lambda target, path, folder: _write(path, folder, follow=False),
    "os.truncate": lambda path, length: _write(path),
    "os.chmod": lambda path, mode, folder: _write(path, folder),
    "os.chown": lambda path, user, group, folder: _write(path, folder),
    "os.utime": lambda path, times, ns, folder: _write(path, folder),
    "os.setxattr": lambda path, *_: _write(path),
    "os.removexattr": lambda path, *_: _write(path),
    "sqlite3.connect": lambda name: [AuditEvent("database", path)] if (path := database_path(name)) else [],
    "socket.connect": _send,
    "socket.sendto": _send,
    "socket.sendmsg": _send,
    "subprocess.Popen": lambda program, argv, *_: _spawn(argv),
    "os.system": _spawn,
    "os.exec": lambda program, argv, _: _spawn(argv),
    "os.posix_spawn": lambda program, argv, _: _spawn(argv),
    "os.fork": lambda: [AuditEvent("spawn", "os.fork")],
    "os.forkpty": lambda: [AuditEvent("spawn", "os.forkpty")],
    "runopsy.multiprocessing": lambda: [AuditEvent("spawn", "multiprocessing")],
    "os.kill": lambda process, number: [AuditEvent("signal", str(process))] if number else [],
    "os.killpg": lambda group, number: [AuditEvent("signal", str(group))] if number else [],
}


def _hook(name: str, args: tuple[Any, ...]) -> None:
    if name in _EVENTS and (context := calls.current()) and (handler := context.handler):
        try:
            events = _EVENTS[name](*args)
        except (TypeError, ValueError, FileNotFoundError):
            return  # The operation has bad arguments, and is about to say so itself.
        try:
            for event in events:
                handler.observe(event, context)
        except Exception as error:
            handler.fault(error)


def install() -> None:
    sys.addaudithook(_hook)
