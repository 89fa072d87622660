"""The wall around a hosted session, inside which its arena makes the usual sandboxes.

A sandbox shows the whole machine, read-only, which is right for its owner and too much for a stranger. In a cell
the machine is its programs and nothing else, /tmp has a fixed size, and all processes end with the first.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from runopsy_adapter.boot import package_folders
from runopsy_core.errors import Refused
from runopsy_core.processes.running import run_process
from runopsy_replay.isolation import bubblewrap

NOBODY = 65534
"""Whom sessions run as under root, for the kernel exempts root from the limit on processes."""
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64")
_SETTINGS = (
    *("alternatives", "group", "hosts", "inputrc", "ld.so.cache", "localtime", "mime.types", "nsswitch.conf"),
    *("os-release", "passwd", "protocols", "services", "ssl/certs", "terminfo"),
)
_TRIAL = """
import subprocess, runopsy_replay.isolation.bubblewrap as b
tight = b.Access(b.Path("/tmp"), tight=True)
raise SystemExit(subprocess.call(b.command(tight, ["nice", "prlimit", "setsid", "bash", "-c", ":"], "/")))
"""


def is_root() -> bool:
    return os.geteuid() == 0


def environment() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", os.defpath), "HOME": "/tmp", "LANG": "C.UTF-8"}


def cell_command(argv: Sequence[str], disk_bytes: int, shown: Iterable[Path], hidden: Iterable[str]) -> list[str]:
    python = [sys.prefix, sys.base_prefix, *package_folders()]
    given = [*_SYSTEM, *(f"/etc/{name}" for name in _SETTINGS), *python, *map(os.path.abspath, shown)]
    visible = {form for path in given for form in (path, os.path.realpath(path))}
    outermost = sorted(path for path in visible if not any(str(above) in visible for above in Path(path).parents))
    if is_root():
        # A new /proc too: the kernel refuses the sandboxes theirs while parts of this one are covered.
        argv = ["unshare", "--mount-proc", f"--setuid={NOBODY}", f"--setgid={NOBODY}", "--", *argv]
    return bubblewrap.cell_command(argv, outermost, _places_of(hidden, outermost), disk_bytes)


def _places_of(folders: Iterable[str], mounts: list[str]) -> list[str]:
    """Wherever the folders show in the cell, which through a link is more than once."""
    places = {
        Path(mount, Path(folder).relative_to(real))
        for mount, real in zip(mounts, map(os.path.realpath, mounts), strict=True)
        for folder in folders
        if Path(folder).is_relative_to(real) and os.path.isdir(folder)
    }
    return sorted(str(place) for place in places if not places.intersection(place.parents))


def check_cells_work(shown: Iterable[Path]) -> None:
    if problem := bubblewrap.problem():
        raise Refused(f"Drills run only in the sandbox. {problem}.")
    command = cell_command([sys.executable, "-P", "-c", _TRIAL], 1 << 20, shown, [])
    ended = run_process(command, env=environment(), capture_errors=True, timeout=120)
    if ended.exit_code:
        cause = ended.stderr.strip().rpartition("\n")[2]
        raise Refused(
            f"A session cannot be confined here ({cause}). Drills need bubblewrap 0.8 or later, util-linux, bash, "
            "nested user namespaces, and an installation of runopsy that every user may read."
        )
