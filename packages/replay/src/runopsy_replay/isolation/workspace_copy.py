"""A fork's own copy of the workspace: built in a scratch folder, and kept in the store afterwards."""

import contextlib
import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from runopsy_adapter.gateway.coding_agents import is_instruction_file
from runopsy_adapter.recording.beginning import ignore_patterns, index_path
from runopsy_adapter.sockets import in_background
from runopsy_adapter.usercode import SOURCE_SUFFIXES
from runopsy_core import disk
from runopsy_core.files.databases import SIDE_FILES
from runopsy_core.files.exclusions import CACHES, is_credential_file, is_git_packs, is_of_git
from runopsy_core.files.restore import apply_delta, changes_before, first_times
from runopsy_core.files.shared_files import SharedFiles
from runopsy_core.files.snapshots import MAX_FILE_BYTES, Manifest, Scanner, file_signature, packs_a_secret
from runopsy_core.files.working_trees import WorkingTree, walk
from runopsy_core.gc_pause import gc_paused
from runopsy_core.secrets.redaction import Redactor, is_masked_copy
from runopsy_core.settings import Settings
from runopsy_core.store.blobs import Blobs, manifest_json, parse_manifest_json
from runopsy_core.store.layout import LOANS, UNFINISHED_WORKSPACE
from runopsy_core.store.runs import Run
from runopsy_replay.isolation.access import Access
from runopsy_replay.isolation.bubblewrap import can_keep_overlay, white_out
from runopsy_replay.isolation.copying import copy_entry, fits_in, imitate_layer
from runopsy_replay.isolation.later_files import not_yet_there
from runopsy_replay.isolation.survey import recorded_code
from runopsy_replay.isolation.todays_files import tracked_files

_LEND_BY_COPY_BYTES = 64 << 20


class Loans(NamedTuple):
    """What a fork still had of today's files when it ended. Its kept workspace lacks them."""

    home: str
    paths: list[str]

    @classmethod
    def of(cls, fork: Run) -> "Loans | None":
        file = fork.store.run_folder(fork.id) / LOANS
        return cls(*parse_manifest_json(disk.read_sealed(file))) if file.exists() else None


class WorkspaceCopy:
    """`scratch/workspace` is the copy. `scratch/later` and `scratch/code` hold what may join it during the run."""

    def __init__(self, source: Run, manifest: Manifest, scratch: Path, home: Path, settings: Settings) -> None:
        self._tree = WorkingTree(source.store, home, scratch)
        self.root = self._tree.root
        self.manifest = manifest
        self.times = first_times(source)
        self.lent: list[str] = []
        self.linked: list[str] = []
        """Lent, but too large to copy."""
        self.layers: dict[str, Path] = {}
        """For one of `linked`: the upper folder of an overlay that hides what the run had not yet put there."""
        self._source, self._scratch, self._home = source, scratch, home
        self._written = changes_before(source)
        self._redactor = settings.redactor()
        self._today = Scanner(home, None, self._redactor, skip=source.store.path, ignore=ignore_patterns(settings))
        # An index of its own: a checkpoint takes an indexed file's content to be in the store.
        index = index_path(source.store, home)
        own = index.with_suffix(".today")
        self._today.load_index(own if own.exists() else index)
        known = dict(self._today.index)
        self._today.scan()
        if self._today.index != known:
            self._today.save_index(own)

    def take_todays_code(self, blobs: Blobs, *, with_data: bool) -> None:
        """`with_data`, all that git tracks is code. A coding agent has only its instructions: the rest is its task."""
        today, prefix = self._today.manifest, f"{self._source.header.workspace}/"
        imported = {
            path.removeprefix(prefix) for path in recorded_code(self._source, self._written) if path.startswith(prefix)
        }
        suffixes = SOURCE_SUFFIXES if self._source.header.gateway and imported else ".py"
        if self._source.coding_agent:
            imported = sources = set(filter(is_instruction_file, {*today, *self.manifest}))
        else:
            sources = {path for path in today if path.endswith(suffixes)}
            tracked = tracked_files(self._source, self._home) if with_data else ()
            imported |= {path for path in tracked if (today.get(path) or self.manifest.get(path) or "u")[0] in "fr"}
        for path in imported | sources:
            entry = today.get(path)
            if path in self._written or entry == self.manifest.get(path):
                continue
            if entry is None or entry[0] not in "fr":
                self.manifest.pop(path, None)
            elif path in imported or path not in self.manifest:
                self.manifest[path] = (
                    entry[0],
                    entry[1],
                    blobs.put(self._redactor.file((self._home / path).read_bytes())),
                )
                for parent in map(str, Path(path).parents[:-1]):
                    self.manifest.setdefault(parent, today[parent])
            else:
                # Data, unless today's code turns out to import it.
                _copy(self._home / path, self._scratch / "code" / path)

    def build(self, blobs: Blobs, *, mount: bool, only: Iterable[str] | None = None) -> None:
        """With `mount`, what is too large to copy is left for the sandbox to lay over its place.

        `only` names what is to be lent, in place of all that no checkpoint holds.
        """
        earlier = int((min(self._source.header.started, time.time()) - 2) * 1e9)
        undated = self.manifest.keys() - self.times.keys()
        self.times.update((path, earlier) for path in undated if self.manifest[path][0] in "fr")
        self._tree.fill(self.manifest, self.times, blobs)
        self._rewritten: set[str] = set()
        self._unmask(blobs)
        self._link_again()
        for path in self._rewritten:
            os.utime(self.root / path, ns=(self.times[path], self.times[path]))
        for path in self._uncaptured() if only is None else only:
            self._lend(path, mount, is_due=only is not None)
        time.sleep(0.005)  # Past the file clock's tick, so that `keep` can tell what the fork wrote.
        self._built = time.time_ns() - 5_000_000

    def mount(self, access: Access, place: str) -> None:
        """Show the copy at `place`, with what was too large to copy."""
        access.writable.append((str(self.root), place))
        for path in self.linked:
            if path in self.layers and place == str(self._home):
                access.overlaid.append((self.layers[path], f"{place}/{path}"))
            else:
                access.layered.append((f"{self._home}/{path}", f"{place}/{path}"))

    def _unmask(self, blobs: Blobs) -> None:
        """A file that was kept with its secrets masked gets them back, if today's is otherwise the same."""
        self._unmasked: dict[str, tuple[bytes, bytes]] = {}
        for path, entry in self.manifest.items():
            if entry[0] == "r" and (self._home / path).is_file():
                masked, real = blobs.get(entry[2]), (self._home / path).read_bytes()
                if is_masked_copy(masked, real):
                    apply_delta(self.root, {path: None}, blobs)
                    _copy(self._home / path, self.root / path)
                    self._unmasked[path] = (real, masked)
                    self._rewritten.add(path)

    def _link_again(self) -> None:
        """Names that were alike then, and are one file today, are one file in the copy."""
        first: dict[tuple[int, int, object], str] = {}
        inodes = Counter(signature[3] for signature, _ in self._today.index.values())
        for path, entry in self.manifest.items():
            known = self._today.index.get(path)
            if entry[0] in "fr" and (known is None or inodes[known[0][3]] > 1):
                with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                    found = os.lstat(self._home / path)
                    if (twin := first.setdefault((found.st_dev, found.st_ino, entry), path)) != path:
                        (self.root / path).unlink()
                        os.link(self.root / twin, self.root / path)
                        self._rewritten |= {twin, path}

    def withhold(self, paths: Iterable[str]) -> None:
        apply_delta(self.root, dict.fromkeys(paths), self._source.blobs)

    def turn_back(self, at: int | None, *, mount: bool) -> None:
        """Take out of the lent folders what the run had not yet put there, for a fork at that step."""
        for number, path in enumerate(it for it in self.lent if not is_git_packs(it)):
            origin, place = self._home / path, self.root / path
            later = not_yet_there(self._source, at, origin)
            if not later:
                continue
            if path not in self.linked:
                self.withhold(str(entry.relative_to(self._home)) for entry in later)
            elif not mount:
                place.unlink()
                place.mkdir()
                opened = {folder for entry in later for folder in entry.parents}
                for entry in set(imitate_layer(origin, place, lambda entry: False, opened)) - set(later):
                    (place / entry.relative_to(origin)).symlink_to(entry)
            elif can_keep_overlay(str(origin)):
                self.layers[path] = upper = self._scratch / f"layer-{number}"
                for gone in (upper / entry.relative_to(origin) for entry in later):
                    gone.parent.mkdir(parents=True, exist_ok=True)
                    white_out(gone)

    def inform(self, scanner: Scanner) -> None:
        """Spare the fork's scanner from reading back what was just written."""
        index = self._tree.index.copy()
        for path in self._rewritten:
            index[path] = (file_signature(os.lstat(self.root / path)), self.manifest[path])
        scanner.manifest = self.manifest.copy()
        scanner.lent.update(self.lent)
        scanner.adopt(index, self._today.verdicts)

    def _uncaptured(self) -> Iterator[str]:
        for path, entry in self._today.manifest.items():
            was = self.manifest.get(path) or self._written.get(path)
            if was[0] == "u" if was else entry[0] == "u":
                stem = next((path.removesuffix(side) for side in SIDE_FILES if path.endswith(side)), "")
                if (self.manifest.get(stem) or self._written.get(stem) or "u")[0] == "u":
                    yield path

    def _lend(self, path: str, mount: bool, *, is_due: bool) -> None:
        origin, place = self._home / path, self.root / path
        if os.path.realpath(place.parent) != str(place.parent) or os.path.lexists(place):
            return
        with contextlib.suppress(OSError):
            if fits_in(origin, _LEND_BY_COPY_BYTES):
                appears_later = not is_due and path not in self.manifest and path in self._written
                if appears_later or is_due or place.parent.is_dir():
                    _copy(origin, self._scratch / "later" / path if appears_later else place)
            elif place.parent.is_dir():
                self.linked.append(path)
                if not mount:
                    place.symlink_to(origin)
            if os.path.lexists(place) or path in self.linked:
                self.lent.append(path)

    def give_back(self) -> None:
        """Once nothing runs in the copy, the next fork may have it."""
        self._tree.give_back(self.manifest)

    def begin_keeping(self, run_id: str) -> None:
        """Link the files that other forks have kept already, while the program starts and we have nothing to do."""
        store = self._source.store
        self._kept = store.run_folder(run_id) / UNFINISHED_WORKSPACE
        self._kept.mkdir()
        self._shared = SharedFiles(store)
        files = self._tree.index.items() if self._tree.is_large else ()
        self._sharable = {path: known for path, known in files if not _is_appended_to(path)}
        self._linked_ahead: set[str] = set()
        self._linking = in_background(
            lambda: self._linked_ahead.update(self._shared.link_all(self._sharable, self._kept))
        )

    def keep(self, destination: Path, redactor: Redactor, *, may_be_in_use: bool = False) -> None:
        """Put the copy into the store, without what was only lent and without any secret.

        In a large one, the files that the fork left alone are shared with other forks, and are read-only.
        """
        self._redactor = redactor  # It knows what the fork learned.
        self._still_lent = list(self.linked)
        for path in self.linked:
            place = self.root / path
            with contextlib.suppress(OSError):
                if os.path.realpath(place.parent) == str(place.parent):
                    remove = place.rmdir if place.is_dir() and not place.is_symlink() else place.unlink
                    remove()
        store = self._source.store
        self._linking.join()
        with store.lock(), gc_paused():
            self._complete_kept()
            disk.make_folder(destination.parent)
            self._kept.rename(destination)
        for path in filter(is_git_packs, self.lent):
            info = (destination / path).parent / "info"
            if os.path.realpath(info) == str(info) and info.is_dir():
                disk.replace(info / "alternates", os.fsencode((self._home / path).parent) + b"\n")
        loans = manifest_json([str(self._home), self._still_lent])
        disk.replace(store.run_folder(destination.name) / LOANS, disk.seal(loans))
        if not may_be_in_use:
            self._tree.give_back(self.manifest, is_pruned=True)

    def _complete_kept(self) -> None:
        still_shared, rest = set(), []
        for relative, entry, found in walk(self.root):
            if relative in self._linked_ahead and self._tree.is_untouched(relative, found):
                still_shared.add(relative)
            elif entry.name in CACHES and stat.S_ISDIR(found.st_mode):
                disk.remove_tree(Path(entry))
            else:
                rest.append((relative, entry, found))
        folders = {relative for relative, _, found in rest if stat.S_ISDIR(found.st_mode)}
        stale = self._linked_ahead - still_shared
        stale |= {str(parent) for path in stale for parent in Path(path).parents[:-1]} - folders
        apply_delta(self._kept, dict.fromkeys(stale), self._source.blobs)
        if self._sharable:
            self._shared.prepare()
        for relative, entry, found in rest:
            place = f"{self._kept}/{relative}"
            if relative in folders:
                os.makedirs(place, exist_ok=True)
                os.chmod(place, found.st_mode | 0o700)
            elif relative in self._sharable and self._tree.is_untouched(relative, found):
                self._shared.add(relative, self._sharable[relative][1], found.st_mtime_ns, entry.path, place)
            else:
                self._clean(Path(entry), relative, found)
                if os.path.lexists(entry):
                    shutil.move(entry, place)

    def _clean(self, file: Path, relative: str, found: os.stat_result) -> None:
        if stat.S_ISLNK(found.st_mode) or self._tree.is_untouched(relative, found):
            return
        # A file's own status does not show that its folder was renamed.
        is_lent = any(relative == path or relative.startswith(f"{path}/") for path in self.lent)
        if is_lent and found.st_ctime_ns < self._built:
            self._still_lent.append(relative)
            return file.unlink()
        if not stat.S_ISREG(found.st_mode) or is_credential_file(file.name) or found.st_size > MAX_FILE_BYTES:
            return file.unlink()
        file.chmod(found.st_mode | 0o600)
        content = file.read_bytes()
        real, masked = self._unmasked.get(relative, (None, b""))
        if packs_a_secret(content, self._redactor):
            return file.unlink()
        if (clean := masked if content == real else self._redactor.file(content)) is not content:
            disk.replace(file, clean)
        return file.chmod(found.st_mode)


def _is_appended_to(path: str) -> bool:
    """Git replaces its objects and its index whole, but writes into its logs."""
    return ".git/" in path and is_of_git(path) and "/objects/" not in path and not path.endswith("/index")


def _copy(origin: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    copy_entry(origin, place, left_out=CACHES)
