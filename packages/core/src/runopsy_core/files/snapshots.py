"""Checkpoints: content-addressed snapshots of a workspace. This module only reads the workspace.

A manifest maps each relative path to an entry `(kind, mode, content)`:

    f  a file; content is its digest
    r  a file that holds a secret; content is the digest of a masked copy
    d  a folder
    l  a symbolic link; content is its target
    u  not captured (ignored, a credential, too large); content is a stamp that changes when it does

A delta is a manifest of what changed, with None for what was removed. Where it is stored, a file's entry has its
modification time as a fourth item, which is no part of any comparison.
"""

import contextlib
import itertools
import operator
import os
import stat
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.files.databases import SIDE_FILES, read_database
from runopsy_core.files.exclusions import CACHES, IgnoreRules, is_credential_file, is_environment, is_git_packs
from runopsy_core.gc_pause import gc_paused
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.blobs import Blobs, content_digest, manifest_json, parse_manifest_json

FileEntry = tuple[str, int, str]
Manifest = dict[str, FileEntry]
Delta = dict[str, FileEntry | None]
Times = dict[str, int]
"""When each file was last modified, in nanoseconds."""
Index = dict[str, tuple[tuple[int, ...], FileEntry]]
"""Each file's `file_signature` when it had that entry."""
Verdicts = dict[str, tuple[Any, dict[str, bool]]]
"""For each folder: the ignore rules in force, and whether they leave out each name."""

MAX_FILE_BYTES = 100 << 20
MAX_FILES = 300_000
SMALL_FOLDER_FILES = 2000
_RACY_NANOSECONDS = 20_000_000
"""A file written this recently may change again within the same tick of the file system's clock."""


@gc_paused()
def read_delta(blobs: Blobs, ref: str) -> Delta:
    return {path: entry and (entry[0], entry[1], entry[2]) for path, entry in blobs.get_json(ref).items()}


@gc_paused()
def read_times(blobs: Blobs, ref: str) -> Times:
    return {path: entry[3] for path, entry in blobs.get_json(ref).items() if entry and len(entry) > 3}


def write_delta(blobs: Blobs, delta: Mapping[str, FileEntry | None], times: Times) -> str:
    return blobs.put_json(
        {path: (*entry, times[path]) if entry and path in times else entry for path, entry in delta.items()}
    )


def advance(manifest: Manifest, delta: Delta) -> None:
    for path, entry in delta.items():
        if entry is None:
            manifest.pop(path, None)
        else:
            manifest[path] = entry


file_signature: Callable[[os.stat_result], tuple[int, ...]] = operator.attrgetter(
    "st_mtime_ns", "st_ctime_ns", "st_size", "st_ino", "st_mode"
)


class _Listing(NamedTuple):
    """A folder as the last scan found it. If its plain files' status is the same, so are their entries."""

    names: list[str]
    rules: Any
    plain: list[bytes]
    signatures: list[tuple[int, ...]]
    entries: Manifest
    others: list[str]

    def holds(self, descriptor: int) -> bool:
        lstat = os.lstat
        try:
            return [file_signature(lstat(name, dir_fd=descriptor)) for name in self.plain] == self.signatures
        except OSError:
            return False


def _signature_in(folder: int, name: str) -> tuple[int, ...] | None:
    try:
        return file_signature(os.lstat(name, dir_fd=folder))
    except OSError:
        return None


def small_folder_files(path: str) -> list[str] | None:
    """The files below `path`, or None if it is an environment or has too many to look at."""
    files: list[str] = []
    for folder, children, names in os.walk(path):
        children[:] = [child for child in children if child not in CACHES]
        files += [os.path.join(folder, name) for name in names]
        if len(files) > SMALL_FOLDER_FILES or is_environment(folder):
            return None
    return sorted(files)


def stamp(path: str) -> str:
    """Changes when an uncaptured file or small folder does."""
    files = small_folder_files(path) if os.path.isdir(path) else [path]
    marks = []
    for file in files or ():
        with contextlib.suppress(OSError):
            found = os.lstat(file)
            marks.append((file[len(path) :], found.st_size, found.st_mtime_ns))
    return content_digest(ascii(marks).encode())[:12]


class Scanner:
    """Snapshots one folder again and again, reading only the files whose status changed.

    Without `blobs` it keeps no content, and only describes the folder.
    """

    def __init__(
        self, root: Path, blobs: Blobs | None, redactor: Redactor, *, skip: Path, ignore: Iterable[str] = ()
    ) -> None:
        self.root = str(root)
        self.blobs = blobs
        self.manifest: Manifest = {}
        self.index: Index = {}
        self.times: Times = {}
        self.retimed: set[str] = set()
        """The files whose time the last scan found changed, whether or not their content was."""
        self.databases: set[str] = set()
        """SQLite files that the run opened: captured even when ignored."""
        self.lent: set[str] = set()
        """Left out whatever the rules say: in a fork's copy, what was borrowed from today's files."""
        self._database_index: Index = {}
        self.redactor = redactor
        self._skip = str(skip)
        self._rules = IgnoreRules().extended("", ignore)
        self.verdicts: Verdicts = {}
        self._listings: dict[str, _Listing] = {}
        self._indexed = 0
        self._home = os.path.realpath(os.path.expanduser("~"))

    def relative(self, path: str) -> str | None:
        """None for a path outside the folder."""
        return path[len(self.root) + 1 :] if path.startswith(f"{self.root}/") else None

    def scan(self) -> Delta:
        """Bring `manifest` up to date, and return what changed."""
        previous = self.manifest
        manifest: Manifest = {}
        self.retimed = set()
        self._settled = time.time_ns() - _RACY_NANOSECONDS
        waiting = [("", self._rules)]
        while waiting:
            waiting += self._scan_folder(*waiting.pop(), manifest)
            if len(manifest) > MAX_FILES:
                raise RunopsyError(f"{self.root} holds over {MAX_FILES:,} files; choose a smaller workspace.")
        for relative in list(self.databases):
            if entry := self.database(relative):
                manifest[relative] = entry
        self.manifest = manifest
        # Nearly all are as they were, and this passes over those without a step of Python.
        differs = map(operator.ne, map(previous.get, manifest), manifest.values())
        delta: Delta = dict(itertools.compress(manifest.items(), differs))
        if len(previous) + sum(path not in previous for path in delta) != len(manifest):
            delta.update(dict.fromkeys(previous.keys() - manifest.keys()))
        return delta

    def _scan_folder(self, prefix: str, rules: IgnoreRules, manifest: Manifest) -> list[tuple[str, IgnoreRules]]:
        folder = f"{self.root}/{prefix}"
        try:
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:
            return []
        below = []
        try:
            names = os.listdir(descriptor)
            if ".git" in names:
                rules = rules.with_file(prefix, f"{folder}.git/info/exclude")
            if ".gitignore" in names:
                rules = rules.with_file(prefix, f"{folder}.gitignore")
            if self.verdicts.get(prefix, (None,))[0] != rules.layers:
                self.verdicts[prefix] = (rules.layers, {})
            verdicts, listing = self.verdicts[prefix][1], self._listings.get(prefix)
            if not (listing and listing[:2] == (names, rules.layers) and listing.holds(descriptor)):
                listing = self._listings[prefix] = self._list(prefix, descriptor, names, rules)
            manifest.update(listing.entries)
            learned = self._indexed, len(verdicts)
            for name in listing.others:
                try:
                    found = os.lstat(name, dir_fd=descriptor)
                except OSError:
                    continue
                if entry := self._entry(relative := prefix + name, name, found, rules, verdicts):
                    manifest[relative] = entry
                    if entry[0] == "d":
                        below.append((f"{relative}/", IgnoreRules() if name == ".git" else rules))
            if learned != (self._indexed, len(verdicts)):
                del self._listings[prefix]  # More of its files can be taken as plain next time.
        finally:
            os.close(descriptor)
        return below

    def _list(self, prefix: str, descriptor: int, names: list[str], rules: IgnoreRules) -> _Listing:
        listing, verdicts = _Listing(names, rules.layers, [], [], {}, []), self.verdicts[prefix][1]
        for name in names:
            known = self.index.get(relative := prefix + name)
            if known and verdicts.get(name) is False and known[0] == _signature_in(descriptor, name):
                listing.plain.append(os.fsencode(name))
                listing.signatures.append(known[0])
                listing.entries[relative] = known[1]
            else:
                listing.others.append(name)
        return listing

    def _entry(
        self, relative: str, name: str, found: os.stat_result, rules: IgnoreRules, verdicts: dict[str, bool]
    ) -> FileEntry | None:
        path, mode = f"{self.root}/{relative}", found.st_mode
        if name in CACHES or path == self._skip:
            return None
        if self.databases and any(relative.removesuffix(side) in self.databases for side in SIDE_FILES):
            return None
        if relative in self.lent:
            return self.manifest.get(relative)
        is_folder = stat.S_ISDIR(mode)
        if not (is_folder or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            return None
        key = f"{name}/" if is_folder else name
        if key not in verdicts:
            verdicts[key] = name != ".git" and (
                (is_credential_file(name) and not (is_folder and not name.startswith(".")))
                or rules.ignores(f"{relative}/" if is_folder else relative)
            )
        # Programs keep their log-ins in the home folder's hidden folders, under any name.
        is_programs = path == f"{self._home}/{name}" and (name[0] == "." or name == "Library") and name != ".git"
        if verdicts[key] or (is_folder and (is_programs or is_git_packs(relative) or is_environment(path))):
            return self._uncaptured(relative)
        if is_folder:
            return ("d", stat.S_IMODE(mode), "")
        try:
            return ("l", 0, os.readlink(path)) if stat.S_ISLNK(mode) else self._file(relative, found)
        except (FileNotFoundError, PermissionError):
            return self._uncaptured(relative) if os.path.lexists(path) else None

    def _uncaptured(self, relative: str) -> FileEntry:
        # Stamped once: the stamp says how it was when the run first saw it.
        known = self.manifest.get(relative)
        return known if known and known[0] == "u" else ("u", 0, stamp(f"{self.root}/{relative}"))

    def _file(self, relative: str, found: os.stat_result) -> FileEntry:
        known = self.index.get(relative)
        if known and known[0] == file_signature(found):
            self.times[relative] = found.st_mtime_ns
            return known[1]
        if found.st_size > MAX_FILE_BYTES:
            return self._uncaptured(relative)
        with open(f"{self.root}/{relative}", "rb") as file:
            content = file.read()
        if packs_a_secret(content, self.redactor):
            return self._uncaptured(relative)
        entry = self._keep(content, found)
        if self.times.get(relative, found.st_mtime_ns) != found.st_mtime_ns:
            self.retimed.add(relative)
        self.times[relative] = found.st_mtime_ns
        if found.st_mtime_ns < self._settled:
            self.index[relative] = (file_signature(found), entry)
            self._indexed += 1
        return entry

    def _keep(self, content: bytes, found: os.stat_result) -> FileEntry:
        masked = self.redactor.file(content)
        digest = self.blobs.put(masked) if self.blobs else content_digest(masked)
        return ("f" if masked is content else "r", stat.S_IMODE(found.st_mode), digest)

    def database(self, relative: str) -> FileEntry | None:
        """The entry of one of `databases`; None if the file is not there."""
        path = f"{self.root}/{relative}"
        if not os.path.isfile(path):
            return None
        found = [os.stat(file) for file in (path, f"{path}-wal") if os.path.exists(file)]
        signature = sum(map(file_signature, found), ())
        known = self._database_index.get(relative)
        if known and known[0] == signature:
            return known[1]
        if found[0].st_size > MAX_FILE_BYTES:
            return self._uncaptured(relative)
        settled = time.time_ns() - _RACY_NANOSECONDS
        content = read_database(path)
        if content is None:
            return self.manifest.get(relative)
        entry = self._keep(content, found[0])
        if all(part.st_mtime_ns < settled for part in found):
            self._database_index[relative] = (signature, entry)
        return entry

    def save_index(self, path: Path) -> None:
        index = {relative: known for relative, known in self.index.items() if relative in self.manifest}
        write_index(path, index, self.verdicts)

    def load_index(self, path: Path) -> None:
        """Start from what an earlier scanner knew."""
        self.adopt(*read_index(path))

    def adopt(self, index: Index, verdicts: Verdicts) -> None:
        self.index, self.verdicts = index, verdicts
        self.times = {relative: mark[0] for relative, (mark, _) in index.items()}


def write_index(path: Path, index: Index, verdicts: Verdicts | None = None) -> None:
    disk.replace(path, disk.seal(manifest_json([index, verdicts or {}])))


def read_index(path: Path) -> tuple[Index, Verdicts]:
    """It is a cache, and is empty if it cannot be read."""
    with contextlib.suppress(OSError, RunopsyError), gc_paused():
        index, verdicts = parse_manifest_json(disk.read_sealed(path))
        return {relative: (tuple(mark), tuple(entry)) for relative, (mark, entry) in index.items()}, {
            prefix: (tuple((place, tuple(lines)) for place, lines in layers), known)
            for prefix, (layers, known) in verdicts.items()
        }
    return {}, {}


def packs_a_secret(content: bytes, redactor: Redactor) -> bool:
    """Whether a gzip file or a loose git object holds a secret, which cannot be masked in place."""
    if content[:2] in (b"\x1f\x8b", b"x\x01", b"x\x9c", b"x\xda"):
        with contextlib.suppress(zlib.error):
            inner = zlib.decompressobj(47).decompress(content, MAX_FILE_BYTES)
            return redactor.file(inner) is not inner
    return False
