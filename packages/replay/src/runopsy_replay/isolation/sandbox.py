"""Isolation `sandbox`: the bubblewrap command line. It is the one way in which anything is sandboxed."""

import contextlib
import functools
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.processes.running import run_process
from runopsy_replay.effects.gate import Isolation
from runopsy_replay.isolation.copying import imitate_layer, is_small

INSTALL = "install it with `apt install bubblewrap` or `conda install -c conda-forge bubblewrap`"
MASKED = ("/run", "/var/tmp")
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


def bubblewrap() -> str:
    return shutil.which("bwrap") or "bwrap"


def problem() -> str | None:
    """Why the sandbox does not work on this machine, and what to do; None if it does."""
    if sys.platform != "linux":
        return "The sandbox needs Linux and bubblewrap"
    if (program := shutil.which("bwrap")) is None:
        return f"The sandbox needs bubblewrap: {INSTALL}"
    failure = _try(program)
    return failure and f"bubblewrap may not run here ({failure}): allow user namespaces, and {INSTALL}"


def choose_isolation(wanted: str | None) -> Isolation:
    """The sandbox wherever it works, unless told otherwise."""
    if wanted not in (None, "sandbox", "guard"):
        raise RunopsyError(f"There is no isolation {wanted!r}; use sandbox or guard.")
    failure = None if wanted == "guard" else problem()
    if wanted == "sandbox" and failure:
        raise RunopsyError(f"{failure}; or use --isolation guard.")
    return "guard" if wanted == "guard" or failure else "sandbox"


def cache_folder() -> str:
    return os.path.realpath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def can_overlay(folder: str) -> bool:
    return os.path.isdir(folder) and _try(bubblewrap(), "--overlay-src", folder, "--tmp-overlay", folder) is None


@functools.cache
def can_keep_overlay(folder: str) -> bool:
    """Whether `Sandbox.overlaid` works for this folder. In a container, /tmp often cannot hold a layer."""
    with scratch_folder("overlay") as trial, contextlib.suppress(OSError):
        (upper := trial / "upper").mkdir()
        white_out(upper / ".runopsy-trial")
        return _try(bubblewrap(), *_kept_layer(folder, upper)) is None
    return False


def white_out(path: Path) -> None:
    """In an overlay's upper folder: hide what lies beneath."""
    os.mknod(path, stat.S_IFCHR, 0)


@functools.lru_cache(1024)
def _private_tops(path: str) -> set[str]:
    """The entries of /tmp and /var/tmp that `path` lies in, as written or as resolved."""
    matches = (re.match(r"(/var)?/tmp/[^/]+", form) for form in (os.path.normpath(path), os.path.realpath(path)))
    return {match[0] for match in matches if match}


@dataclass
class Sandbox:
    """A read-only view of the machine with no network. Each mount is (path outside, path inside)."""

    temporary: Path
    """Becomes /tmp."""
    visible: list[str] = field(default_factory=list)
    """Paths that must stay readable even if they are under /tmp, which is otherwise empty."""
    read_only: list[tuple[str, str]] = field(default_factory=list)
    writable: list[tuple[str, str]] = field(default_factory=list)
    layered: list[tuple[str, str]] = field(default_factory=list)
    """Writable, with the writes thrown away; read-only where overlays do not work."""
    overlaid: list[tuple[Path, str]] = field(default_factory=list)
    """Writable, with the writes going to the folder outside, whose entries lie over the real ones."""
    layers_cache: bool = True
    """False where another mount already makes the cache folder private."""
    covered: list[str] = field(default_factory=list)
    """Writable, but not until `covers.uncover` is called. Before that they are as `layered`."""
    hidden: list[str] = field(default_factory=list)
    """Folders that appear empty."""
    low_ports: bool = False
    tight: bool = False
    """/dev is read-only and no namespace can be made, so that nothing inside gets a file system of unbounded size."""
    nests: bool = False
    """Whether a program in it may make a sandbox of its own. Only root needs a capability for that."""
    network: bool = False
    """For approved set-up commands only; a fork never has it."""

    def shown_folders(self) -> list[str]:
        """The entries of /tmp and the masked folders that `visible` keeps."""
        shown = {top for path in self.visible for top in _private_tops(path)}
        return sorted(path for path in shown if os.path.isdir(path) or os.path.isfile(path))

    def command(self, argv: Sequence[str], cwd: str) -> list[str]:
        if failure := problem():
            raise Refused(f"{failure}.")
        mounts = sorted(self._mounts(), key=lambda mount: mount[0].count("/"))
        words = [word for _, mount in mounts for word in mount]
        for path in _visible_sockets(mounts):
            words += ["--ro-bind", "/dev/null", path]
        if self.low_ports:
            words += ["--cap-add", "CAP_NET_BIND_SERVICE"]
        if self.tight:
            words += ["--remount-ro", "/dev", "--unshare-user", "--disable-userns"]
        if self.nests and os.geteuid() == 0:
            words += ["--cap-add", "CAP_SETFCAP"]
        if self.network:
            words.append("--share-net")
        return [bubblewrap(), *_BASE, *words, "--chdir", cwd, "--", *argv]

    def _mounts(self) -> Iterator[tuple[str, list[str]]]:
        yield "/tmp", ["--bind", str(self.temporary), "/tmp"]
        for path in (*MASKED, *self.hidden):
            if os.path.isdir(path) and not os.path.islink(path):
                yield path, ["--tmpfs", path]
        shown = self.shown_folders() + ([os.path.realpath("/etc/resolv.conf")] if self.network else [])
        for path in shown:
            yield path, ["--ro-bind-try", path, path]
        for upper, inside in self.overlaid:
            yield inside, _kept_layer(inside, upper)
        for outside, inside in self.read_only:
            yield inside, ["--ro-bind-try", outside, inside]
        if self.layers_cache and os.path.isdir(cache := cache_folder()):
            yield from [_layer(cache, cache)] if can_overlay(cache) else self._imitate_layer(cache)
        for outside, inside in self.layered:
            yield _layer(outside, inside)
        for outside, inside in self.writable:
            yield inside, ["--bind", outside, inside]
        for path in self.covered:
            yield path, ["--bind", path, path]
            yield _layer(path, path)

    def _imitate_layer(self, folder: str) -> Iterator[tuple[str, list[str]]]:
        """Without overlays: a copy of each small entry, and the large ones read-only."""
        copy = Path(tempfile.mkdtemp(prefix=".layer-", dir=self.temporary))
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


def paths_in(environment: Mapping[str, str], words: Iterable[str] = ()) -> list[str]:
    """The absolute paths that a program is pointed at."""
    values = [value for name, value in environment.items() if name not in ("OLDPWD", "RUNOPSY_ATTACH")]
    parts = (part.rpartition("=")[2] for value in (*values, *words) for part in value.split(os.pathsep))
    return [f"/{part.lstrip('/')}" for part in parts if part.startswith("/")]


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
    return sorted(masked)
