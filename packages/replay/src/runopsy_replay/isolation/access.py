"""The policy of an isolated program: what it may read, write and reach. A back end turns that into a wall."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Access:
    """By default a program may read the machine, write only its own temporary folder, and reach nothing.

    A pair is a path outside, and the path at which the program sees it. Without mounts the two are the same.
    """

    temporary: Path
    """The program's temporary folder. With mounts it becomes /tmp."""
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
    sockets: list[str] = field(default_factory=list)
    """Our own unix sockets, which it may reach. Every other one of the machine's is masked."""
    tight: bool = False
    """/dev is read-only and no namespace can be made, so that nothing inside gets a file system of unbounded size."""
    nests: bool = False
    """Whether a program in it may make a sandbox of its own. Only root needs a capability for that."""
    network: bool = False
    """For approved set-up commands only. A fork reaches the network through `InnerNetwork` alone."""
    addresses: list[str] = field(default_factory=list)
    """Without a network of its own: where it may connect to, as `localhost:PORT` or `*:PORT`."""
    writes_anywhere: bool = False
    """Without mounts: an allowed call may write wherever its user can, so no fixed list holds."""
    unreadable: list[str] = field(default_factory=list)
    """Without mounts: files that cannot be opened."""

    def writable_paths(self) -> list[str]:
        """Without mounts: all that it may write."""
        own = [str(self.temporary), *(outside for outside, _ in self.writable)]
        return [*own, *self.covered, "/dev", "/dev/stdout", "/dev/stderr"]

    def shown_folders(self) -> list[str]:
        """The entries of /tmp and /var/tmp that `visible` keeps."""
        shown = {top for path in self.visible for top in _private_tops(path)}
        return sorted(path for path in shown if os.path.isdir(path) or os.path.isfile(path))


@functools.lru_cache(1024)
def _private_tops(path: str) -> set[str]:
    """The entries of /tmp and /var/tmp that `path` lies in, as written or as resolved."""
    matches = (re.match(r"(/var)?/tmp/[^/]+", form) for form in (os.path.normpath(path), os.path.realpath(path)))
    return {match[0] for match in matches if match}


def cache_folder() -> str:
    return os.path.realpath(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def paths_in(environment: Mapping[str, str], words: Iterable[str] = ()) -> list[str]:
    """The absolute paths that a program is pointed at."""
    values = [value for name, value in environment.items() if name not in ("OLDPWD", "RUNOPSY_ATTACH")]
    parts = (part.rpartition("=")[2] for value in (*values, *words) for part in value.split(os.pathsep))
    return [f"/{part.lstrip('/')}" for part in parts if part.startswith("/")]
