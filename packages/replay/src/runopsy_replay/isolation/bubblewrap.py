"""The back end of isolation `sandbox`. Every bubblewrap command line is written here."""

import contextlib
import functools
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from runopsy_core.errors import Refused
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.processes.running import run_process
from runopsy_replay.isolation.access import Access, cache_folder
from runopsy_replay.isolation.copying import imitate_layer, is_small

INSTALL = "install it with `apt install bubblewrap` or `conda install -c conda-forge bubblewrap`"
_MASKED = ("/run", "/var/tmp")
"""Emptied, for they hold the sockets of the machine's services."""
_COPIED_BYTES = 8 << 20
_BASE = (
    *("--unshare-all", "--die-with-parent", "--cap-drop", "ALL"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)


@functools.cache
def _try(program: str, *options: str) -> str | None:
    ended = run_process([program, *_BASE, *options, "/bin/sh", "-c", ":"], capture_errors=True, timeout=20)
    return (ended.stderr.strip().partition("\n")[0] or f"exit {ended.exit_code}") if ended.exit_code else None


def _program() -> str:
    return shutil.which("bwrap") or "bwrap"


def problem() -> str | None:
    """Why the sandbox does not work on this machine, and what to do; None if it does."""
    if sys.platform != "linux":
        return "The sandbox needs Linux and bubblewrap"
    if (program := shutil.which("bwrap")) is None:
        return f"The sandbox needs bubblewrap: {INSTALL}"
    failure = _try(program)
    return failure and f"bubblewrap may not run here ({failure}): allow user namespaces, and {INSTALL}"


def can_overlay(folder: str) -> bool:
    return os.path.isdir(folder) and _try(_program(), "--overlay-src", folder, "--tmp-overlay", folder) is None


@functools.cache
def can_keep_overlay(folder: str) -> bool:
    """Whether `Access.overlaid` works for this folder. In a container, /tmp often cannot hold a layer."""
    with scratch_folder("overlay") as trial, contextlib.suppress(OSError):
        (upper := trial / "upper").mkdir()
        white_out(upper / ".runopsy-trial")
        return _try(_program(), *_kept_layer(folder, upper)) is None
    return False


def white_out(path: Path) -> None:
    """In an overlay's upper folder: hide what lies beneath."""
    os.mknod(path, stat.S_IFCHR, 0)


def command(access: Access, argv: Sequence[str], cwd: str) -> list[str]:
    if failure := problem():
        raise Refused(f"{failure}.")
    mounts = sorted(_mounts(access), key=lambda mount: mount[0].count("/"))
    words = [word for _, mount in mounts for word in mount]
    for path in _visible_sockets(mounts):
        words += [] if path in access.sockets else ["--ro-bind", "/dev/null", path]
    if access.tight:
        words += ["--remount-ro", "/dev", "--unshare-user", "--disable-userns"]
    if access.nests and os.geteuid() == 0:
        words += ["--cap-add", "CAP_SETFCAP"]
    if access.network:
        words.append("--share-net")
    return [_program(), *_BASE, *words, "--chdir", cwd, "--", *argv]


def _mounts(access: Access) -> Iterator[tuple[str, list[str]]]:
    yield "/tmp", ["--bind", str(access.temporary), "/tmp"]
    for path in (*_MASKED, *access.hidden):
        if os.path.isdir(path) and not os.path.islink(path):
            yield path, ["--tmpfs", path]
    for path in access.shown_folders() + ([os.path.realpath("/etc/resolv.conf")] if access.network else []):
        yield path, ["--ro-bind-try", path, path]
    yield from _kept_layers(access)
    for outside, inside in access.read_only:
        yield inside, ["--ro-bind-try", outside, inside]
    if access.layers_cache and os.path.isdir(cache := cache_folder()):
        yield from [_layer(cache, cache)] if can_overlay(cache) else _imitated_layer(cache, access.temporary)
    yield from _writable_mounts(access)
    for path in access.covered:
        yield path, ["--bind", path, path]
        yield _layer(path, path)


def _kept_layers(access: Access) -> Iterator[tuple[str, list[str]]]:
    return ((inside, _kept_layer(inside, upper)) for upper, inside in access.overlaid)


def _writable_mounts(access: Access) -> Iterator[tuple[str, list[str]]]:
    for outside, inside in access.layered:
        yield _layer(outside, inside)
    for outside, inside in access.writable:
        yield inside, ["--bind", outside, inside]


def _imitated_layer(folder: str, temporary: Path) -> Iterator[tuple[str, list[str]]]:
    """Without overlays: a copy of each small entry, and the large ones read-only."""
    copy = Path(tempfile.mkdtemp(prefix=".layer-", dir=temporary))
    yield folder, ["--bind", str(copy), folder]
    for entry in imitate_layer(Path(folder), copy, lambda entry: is_small(entry, _COPIED_BYTES)):
        yield str(entry), ["--ro-bind-try", str(entry), str(entry)]


def _kept_layer(folder: str, upper: Path) -> list[str]:
    (work := upper.with_name(f"{upper.name}-work")).mkdir(exist_ok=True)
    return ["--overlay-src", folder, "--overlay", str(upper), str(work), folder]


def _layer(outside: str, inside: str) -> tuple[str, list[str]]:
    if can_overlay(outside):
        return inside, ["--overlay-src", outside, "--tmp-overlay", inside]
    return inside, ["--ro-bind", outside, inside]


def _visible_sockets(mounts: list[tuple[str, list[str]]]) -> list[str]:
    """Where the machine's unix sockets would show. A read-only mount does not stop a connection to one."""
    found = set()
    with contextlib.suppress(OSError), open("/proc/net/unix", errors="surrogateescape") as table:
        found = {path for line in table if (path := line.rstrip("\n").split(None, 7)[-1]).startswith("/")}
    masked = set()
    for path in map(os.path.realpath, found):
        covering = [words for inside, words in mounts if path.startswith(f"{inside}/") or path == inside]
        exposed = not covering or (covering[-1][0].startswith("--ro-bind") and covering[-1][1] == covering[-1][2])
        with contextlib.suppress(OSError):
            if exposed and not path.startswith("/dev/") and stat.S_ISSOCK(os.stat(path).st_mode):
                masked.add(path)
    return sorted(filter(_can_be_reached, masked))


def _can_be_reached(path: str) -> bool:
    """In the sandbox root has no power over other users' folders, and bubblewrap fails at a mount in one."""
    with contextlib.suppress(OSError):
        folders = map(os.stat, Path(path).parents)
        return os.geteuid() != 0 or all(it.st_uid == 0 or it.st_mode & stat.S_IXOTH for it in folders)
    return False


def view_command(argv: Sequence[str], folder: Path, place: str, real: Iterable[str]) -> list[str]:
    """No wall: the machine as it is, with `folder` at `place`. The paths in `real` show through it, read-only."""
    lent = [word for path in real for word in ("--ro-bind-try", path, path)]
    return [_program(), "--dev-bind", "/", "/", "--bind", str(folder), place, *lent, "--", *argv]


def open_command(access: Access, argv: Sequence[str], cwd: str) -> list[str]:
    """No wall: the machine as it is, with only the writable mounts of `access` laid over it."""
    mounts = sorted((*_kept_layers(access), *_writable_mounts(access)), key=lambda mount: mount[0].count("/"))
    return [_program(), "--dev-bind", "/", "/", *(word for _, it in mounts for word in it), "--chdir", cwd, "--", *argv]


def cell_command(argv: Sequence[str], shown: Iterable[str], emptied: Iterable[str], disk_bytes: int) -> list[str]:
    """For a stranger: the machine is `shown` and nothing else, /tmp has a fixed size, and all ends with `argv`."""
    words = [_program(), "--die-with-parent", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    words += ["--hostname", "drill", "--dev", "/dev", "--proc", "/proc"]
    words += ["--perms", "1777", "--size", str(disk_bytes), "--tmpfs", "/tmp"]
    for path in shown:
        # Made first, since bubblewrap would keep the folders above a mount from other users.
        words += ["--dir", os.path.dirname(path), "--ro-bind-try", path, path]
    for place in emptied:
        words += ["--tmpfs", place, "--remount-ro", place]
    return [*words, "--chdir", "/", "--", *argv]
