"""What code does past the other seams, as Python's audit events report it.

The recorder notes these events; a fork's guard may refuse them.
"""

import contextlib
import fcntl
import itertools
import os
import re
import shlex
import stat
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any
from urllib.parse import unquote

from runopsy_adapter import calls, usercode
from runopsy_adapter.calls import AuditEvent
from runopsy_adapter.home_paths import home_folder, note_opened

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_DEVICES = ("/dev/null", "/dev/tty", "/dev/stdout", "/dev/stderr", "/dev/fd/", "/dev/pts/", "/dev/ptmx")
UNRESOLVED = "/(a descriptor whose path is unknown)"
_ON_DISK = (stat.S_IFREG, stat.S_IFDIR)
_BYTECODE = re.compile(r"/__pycache__(/[^/]+\.pyc(\.\d+)?)?$")
_TRANSPORTS = (
    *("socket", "ssl", "http", "urllib", "urllib3", "requests", "httpx", "httpx2", "httpcore", "httpcore2", "h2"),
    *("asyncio", "anyio", "trio", "aiohttp", "aiohappyeyeballs", "socks", "socksio", "contextlib", "concurrent"),
    *("botocore", "httplib2"),
    *usercode.OWN_PACKAGES,
)
_MACHINE_QUERIES = re.compile(r"(/s?bin/)?(uname( -\w+)?|lsb_release -a|ldconfig -p|file (-b )?([\w/.@+-]+|'[^']+'))")
"""Libraries run these to describe the machine. They change nothing."""
_MOST_MOVED_FILES = 2001
"""More than a recording keeps, so that it notes the loss."""
_STARTS = (("asyncio.events", "_run"), ("threading", "run"))
_ENVIRONMENT_PLUMBING = ("os", "collections.abc", "_collections_abc", "contextlib", "unittest.mock", __name__)
temporary_paths: deque[str] = deque(maxlen=1024)
"""The latest files and folders that `tempfile` made in a run."""
own_variables: "weakref.WeakKeyDictionary[calls.Handler, set[str]]" = weakref.WeakKeyDictionary()
"""For each run, the environment variables that the program has set itself."""
_opening_in: ContextVar[int | None] = ContextVar("runopsy_opening_in", default=None)


def describe_address(address: Any) -> str:
    return f"{address[0]}:{address[1]}" if isinstance(address, tuple) else os.fsdecode(address).replace("\0", "@")


def path_of_descriptor(descriptor: int) -> str:
    """Where an open file is. What cannot be found out lies under `UNRESOLVED`, where nothing may be written."""
    found = os.fstat(descriptor)
    with contextlib.suppress(OSError):
        if sys.platform == "darwin":
            path = os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0"))
        else:
            path = os.readlink(f"/proc/self/fd/{descriptor}")
        if not found.st_nlink:
            return os.devnull  # It has no name any more, so nobody else can read it.
        if os.path.samestat(os.stat(path), found):
            return path
    return f"{UNRESOLVED}/{descriptor}"


def open_for_writing() -> list[str]:
    paths = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                paths.append(path_of_descriptor(descriptor))
    return paths


def _write(path: Any, folder: Any = None, *, follow: bool = True) -> list[AuditEvent]:
    if isinstance(path, int):
        return _write(path_of_descriptor(path)) if stat.S_IFMT(os.fstat(path).st_mode) in _ON_DISK else []
    name = os.fsdecode(path)
    if isinstance(folder, int) and folder >= 0 and not os.path.isabs(name):
        name = os.path.join(path_of_descriptor(folder), name)
    if reopened := re.fullmatch(r"/dev/fd/(\d+)", os.path.abspath(name)):
        return _write(int(reopened[1])) if int(reopened[1]) > 2 else []
    if os.path.abspath(name).startswith(_DEVICES):
        return []
    parent, last = os.path.split(name.rstrip("/"))
    real = os.path.realpath(name) if follow or last in (".", "..") else os.path.join(os.path.realpath(parent), last)
    return [] if _BYTECODE.search(real) else [AuditEvent("write", real)]


def _moved(events: list[AuditEvent]) -> list[AuditEvent]:
    """A recording keeps what it changes under the home folder, and a folder that moves takes its files along."""
    handler = getattr(calls.current(), "handler", None)
    if not (events and handler and handler.workspace) or handler.replaying:
        return events
    path = events[0].target
    if (
        os.path.islink(path)
        or not path.startswith(f"{home_folder()}/")
        or path.startswith(f"{handler.workspace.root}/")
    ):
        return events
    files = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    return events + [AuditEvent("write", file) for file in itertools.islice(files, _MOST_MOVED_FILES)]


def _callers() -> list[str]:
    frame = sys._getframe(3)
    return [frame.f_code.co_name, frame.f_back.f_code.co_name if frame.f_back else ""]


def _open(path: Any, mode: Any, flags: int) -> list[AuditEvent]:
    # `tempfile` tries a folder out by writing a file there, and opens unnamed files by their folder.
    if not flags & _WRITING or "_get_default_tempdir" in _callers():
        return []
    return [] if isinstance(path, int) or os.path.isdir(path) else _write(path, _opening_in.get())


def database_path(name: Any) -> str | None:
    """The file behind a name given to `sqlite3.connect`; None for a database in memory."""
    text = os.fsdecode(name)
    if text.startswith("file:"):
        text, _, options = text[5:].partition("?")
        text = "" if "mode=memory" in options else unquote(text.removeprefix("//localhost").removeprefix("//"))
    return None if text in ("", ":memory:") else os.path.realpath(text)


def is_machine_query(command: str) -> bool:
    return _MACHINE_QUERIES.fullmatch(command) is not None


def _note_temporary(path: Any) -> list[AuditEvent]:
    temporary_paths.append(os.fsdecode(path))
    return []


def _note_variable(name: bytes, value: bytes) -> list[AuditEvent]:
    """One that the program's own code sets between its calls is an input of the children that it starts."""
    context, frame = calls.current(), sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in _ENVIRONMENT_PLUMBING:
        if frame.f_code.co_name == "setdefault":
            return []  # Whether that sets anything depends on the machine.
        frame = frame.f_back
    if context and context.handler and not (context.inside or getattr(context.handler, "importing", False)):
        own = own_variables.setdefault(context.handler, set())
        (own.add if usercode.user_module_name(frame.f_globals) else own.discard)(os.fsdecode(name))
    return []


def _spawn(command: Any) -> list[AuditEvent]:
    single = isinstance(command, str | bytes | os.PathLike)
    line = os.fsdecode(command) if single else shlex.join(map(os.fsdecode, command))
    return [] if is_machine_query(line) else [AuditEvent("spawn", line)]


def _send(sock: Any, address: Any) -> list[AuditEvent]:
    return [] if address is None else [AuditEvent("connect", describe_address(address), _is_by_client())]


def _is_by_client() -> bool | None:
    """Looks at the stack between here and the seam, or the start of this task."""
    frame: Any = sys._getframe(1)
    verdict: bool | None = True
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _STARTS:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith("runopsy_adapter.seams.") and module != __name__:
            break
        if module.partition(".")[0] == "logging" or usercode.user_module_name(frame.f_globals):
            return False
        if module.partition(".")[0] not in _TRANSPORTS:
            verdict = None
        frame = frame.f_back
    return verdict


_EVENTS: dict[str, Callable[..., Iterable[AuditEvent]]] = {
    "open": _open,
    "os.mkdir": lambda path, mode, folder: [] if folder in (None, -1) and os.path.isdir(path) else _write(path, folder),
    "os.remove": lambda path, folder: _write(path, folder, follow=False),
    "os.rmdir": lambda path, folder: _write(path, folder, follow=False),
    "os.rename": lambda old, new, a, b: _moved(_write(old, a, follow=False)) + _write(new, b, follow=False),
    "os.link": lambda old, new, a, b: _write(old, a) + _write(new, b, follow=False),
    "os.symlink": lambda target, path, folder: _write(path, folder, follow=False),
    "os.truncate": lambda path, length: _write(path),
    "os.chmod": lambda path, mode, folder: _write(path, folder),
    "os.chown": lambda path, user, group, folder: _write(path, folder),
    "os.utime": lambda path, times, ns, folder: _write(path, folder),
    "os.chflags": lambda path, *_: _write(path),
    "runopsy.write": _write,
    "os.setxattr": lambda path, *_: _write(path),
    "os.removexattr": lambda path, *_: _write(path),
    "sqlite3.connect": lambda name: [AuditEvent("database", path)] if (path := database_path(name)) else [],
    "socket.connect": _send,
    "socket.sendto": _send,
    "socket.sendmsg": _send,
    "subprocess.Popen": lambda program, argv, *_: _spawn(argv),
    "os.system": _spawn,
    "os.putenv": _note_variable,
    "tempfile.mkstemp": _note_temporary,
    "tempfile.mkdtemp": _note_temporary,
    "os.exec": lambda program, argv, _: _spawn(argv),
    "os.posix_spawn": lambda program, argv, _: _spawn(argv),
    "os.fork": lambda: [AuditEvent("spawn", "os.fork")],
    "os.forkpty": lambda: [AuditEvent("spawn", "os.forkpty")],
    "runopsy.multiprocessing": lambda: [AuditEvent("spawn", "multiprocessing")],
    "os.kill": lambda process, number: [AuditEvent("signal", str(process))] if number else [],
    "os.killpg": lambda group, number: [AuditEvent("signal", str(group))] if number else [],
}


def _hook(name: str, args: tuple[Any, ...]) -> None:
    if name == "open" and type(args[0]) is str:
        note_opened(args[0])
    if name in _EVENTS and (context := calls.current()) and (handler := context.handler):
        try:
            events = _EVENTS[name](*args)
        except (TypeError, ValueError, OSError):
            return  # The operation has bad arguments, and is about to say so itself.
        try:
            for event in events:
                handler.observe(event, context)
        except Exception as error:
            handler.fault(error)


def install() -> None:
    sys.addaudithook(_hook)


def watch_unaudited() -> None:
    """For a guard: Python raises no event for these, or leaves the folder out of it."""
    real_open = os.open

    def open_in_folder(path: Any, flags: int, mode: int = 0o777, *, dir_fd: int | None = None) -> int:
        token = _opening_in.set(dir_fd)
        try:
            return real_open(path, flags, mode, dir_fd=dir_fd)
        finally:
            _opening_in.reset(token)

    def audited(make: Callable[..., None]) -> Callable[..., None]:
        def make_node(path: Any, *args: Any, **kwargs: Any) -> None:
            sys.audit("runopsy.write", path, kwargs.get("dir_fd"))
            make(path, *args, **kwargs)

        return make_node

    vars(os).update(open=open_in_folder, mkfifo=audited(os.mkfifo), mknod=audited(os.mknod))
    os.supports_dir_fd.update([os.open, os.mkfifo, os.mknod])
