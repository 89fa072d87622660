"""The tag `trace`, which a run shares with the recorded server that it calls.

Nothing is added to a request. A caller on the same machine leaves its trace in a folder that the server keeps for its
port, under a digest of the request. Otherwise the server takes the trace of a `traceparent` header, if there is one.
"""

import atexit
import contextlib
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import orjson

from runopsy_adapter import calls
from runopsy_core import disk
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.layout import SCRATCH
from runopsy_core.values.trees import Tree

TAG = "trace"
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")
_THIS_MACHINE = re.compile(r"localhost|127(\.\d+){3}|0\.0\.0\.0|::1")
_listening: list[Path] = []


def _folder(port: int) -> Path:
    return SCRATCH / f".runopsy-traces-{os.getuid()}-{port}"


def _is_ours(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return folder.lstat().st_uid == os.getuid() and not folder.is_symlink()
    return False


def _name(method: str, path: str, request: dict[str, Tree]) -> str:
    body = [request.get(form) for form in ("json", "form", "text", "bytes")]
    return content_digest(orjson.dumps([method, path, body]))


def is_listening() -> bool:
    return bool(_listening)


def listen_at(port: int) -> None:
    folder, process = _folder(port), os.getpid()
    with calls.unrecorded(), contextlib.suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        if _is_ours(folder) and folder not in _listening:
            _listening.append(folder)
            atexit.register(_remove, folder, process)


def _remove(folder: Path, process: int) -> None:
    with calls.unrecorded(), contextlib.suppress(OSError):
        if os.getpid() == process:
            disk.remove_tree(folder)


def watch_for_ports() -> None:
    def hook(event: str, args: tuple[Any, ...]) -> None:
        if (
            event == "socket.bind"
            and isinstance(args[1], tuple)
            and len(args[1]) > 1
            and args[1][1] in range(1, 1 << 16)
        ):
            listen_at(args[1][1])

    sys.addaudithook(hook)


def offer(trace: str, request: dict[str, Tree]) -> Path | None:
    """For a caller. Returns the file to remove after the call, if a recorded server may take the request."""
    with calls.unrecorded(), contextlib.suppress(OSError, ValueError):
        url = urlsplit(str(request["url"]))
        if _THIS_MACHINE.fullmatch(url.hostname or "") and _is_ours(folder := _folder(url.port or 80)):
            (file := folder / _name(request["method"], unquote(url.path) or "/", request)).write_text(trace)
            return file
    return None


def withdraw(offer: Path) -> None:
    with calls.unrecorded(), contextlib.suppress(OSError):
        offer.unlink()


def _of_headers(headers: Iterable[tuple[str, str]]) -> dict[str, str]:
    found = (_TRACEPARENT.match(value) for name, value in headers if name == "traceparent")
    return next(({TAG: match[1]} for match in found if match), {})


def joined(headers: list[tuple[str, str]], request: dict[str, Tree]) -> dict[str, str]:
    """For a server: the tag that a request's run shares with its caller, if it has one."""
    port = dict(headers).get("host", "").rpartition(":")[2]
    with calls.unrecorded(), contextlib.suppress(OSError):
        if _is_ours(folder := _folder(int(port) if port.isdecimal() else 80)):
            return {TAG: (folder / _name(request["method"], request["path"], request)).read_text()[:64]}
    return _of_headers(headers)
