"""A fork's own copy of the workspace: built in a scratch folder, and kept in the store afterwards."""

import contextlib
import os
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from runopsy_adapter.gateway.coding_agents import is_instruction_file
from runopsy_adapter.recording.beginning import ignore_patterns, index_path
from runopsy_adapter.usercode import SOURCE_SUFFIXES
from runopsy_core import disk
from runopsy_core.files.databases import SIDE_FILES
from runopsy_core.files.exclusions import CACHES, is_credential_file, is_git_packs
from runopsy_core.files.restore import apply_delta, changes_before, first_times
from runopsy_core.files.snapshots import MAX_FILE_BYTES, Manifest, Scanner, file_signature, packs_a_secret
from runopsy_core.secrets.redaction import Redactor, is_masked_copy
from runopsy_core.settings import Settings
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Run
from runopsy_replay.isolation.bubblewrap import can_keep_overlay, white_out
from runopsy_replay.isolation.copying import copy_entry, fits_in, imitate_layer
from runopsy_replay.isolation.later_files import not_yet_there
from runopsy_replay.isolation.survey import recorded_code
from runopsy_replay.isolation.todays_files import tracked_files

_LEND_BY_COPY_BYTES = 64 << 20


class WorkspaceCopy:
    """`scratch/workspace` is the copy. `scratch/later` and `scratch/code` hold what may join it during the run."""

    def __init__(self, source: Run, manifest: Manifest, scratch: Path, home: Path, settings: Settings) -> None:
        self.root = scratch / "workspace"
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

    def build(self, blobs: Blobs, *, mount: bool) -> None:
        """With `mount`, what is too large to copy is left for the sandbox to lay over its place."""
        self.root.mkdir()
        apply_delta(self.root, self.manifest, blobs)
        self._unmask(blobs)
        self._link_again()
        self._index()
        for path in self._uncaptured():
            self._lend(path, mount)
        time.sleep(0.005)  # Past the file clock's tick, so that `keep` can tell what the fork wrote.
        self._built = time.time_ns() - 5_000_000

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

    def _index(self) -> None:
        """Spare the fork's scanner from reading back what was just written."""
        scanner = Scanner(self.root, None, self._redactor, skip=self._scratch)
        earlier = int((min(self._source.header.started, time.time()) - 2) * 1e9)
        for path, entry in self.manifest.items():
            if entry[0] in "fr":
                modified = self.times.setdefault(path, earlier)
                os.utime(self.root / path, ns=(modified, modified))
                scanner.index[path] = (file_signature(os.lstat(self.root / path)), entry)
        scanner.manifest = self.manifest
        scanner.save_index(self._scratch / "index")

    def _uncaptured(self) -> Iterator[str]:
        for path, entry in self._today.manifest.items():
            was = self.manifest.get(path) or self._written.get(path)
            if was[0] == "u" if was else entry[0] == "u":
                stem = next((path.removesuffix(side) for side in SIDE_FILES if path.endswith(side)), "")
                if (self.manifest.get(stem) or self._written.get(stem) or "u")[0] == "u":
                    yield path

    def _lend(self, path: str, mount: bool) -> None:
        origin, place = self._home / path, self.root / path
        if os.path.realpath(place.parent) != str(place.parent) or os.path.lexists(place):
            return
        with contextlib.suppress(OSError):
            if fits_in(origin, _LEND_BY_COPY_BYTES):
                appears_later = path not in self.manifest and path in self._written
                if appears_later or place.parent.is_dir():
                    _copy(origin, self._scratch / "later" / path if appears_later else place)
            elif place.parent.is_dir():
                self.linked.append(path)
                if not mount:
                    place.symlink_to(origin)
            if os.path.lexists(place) or path in self.linked:
                self.lent.append(path)

    def keep(self, destination: Path, redactor: Redactor) -> None:
        """Move the copy into the store, without what was only lent and without any secret."""
        self._redactor = redactor  # It knows what the fork learned.
        for path in self.linked:
            place = self.root / path
            with contextlib.suppress(OSError):
                if os.path.realpath(place.parent) == str(place.parent):
                    remove = place.rmdir if place.is_dir() and not place.is_symlink() else place.unlink
                    remove()
        for folder, children, names in os.walk(self.root):
            for child in children:
                if not os.path.islink(below := os.path.join(folder, child)):
                    os.chmod(below, os.stat(below).st_mode | 0o700)
                    if child in CACHES:
                        disk.remove_tree(Path(below))
            for name in names:
                self._clean(Path(folder, name))
        for path in filter(is_git_packs, self.lent):
            info = (self.root / path).parent / "info"
            if os.path.realpath(info) == str(info) and info.is_dir():
                disk.replace(info / "alternates", os.fsencode((self._home / path).parent) + b"\n")
        disk.make_folder(destination.parent)
        shutil.move(self.root, destination)

    def _clean(self, file: Path) -> None:
        found, relative = file.lstat(), str(file.relative_to(self.root))
        untouched = found.st_ctime_ns < self._built
        if stat.S_ISLNK(found.st_mode) or (untouched and self.manifest.get(relative, "u")[0] == "f"):
            return
        lent = untouched and relative not in self._unmasked and self.manifest.get(relative, "u")[0] == "u"
        if lent or not stat.S_ISREG(found.st_mode) or is_credential_file(file.name) or found.st_size > MAX_FILE_BYTES:
            return file.unlink()
        file.chmod(found.st_mode | 0o600)
        content = file.read_bytes()
        real, masked = self._unmasked.get(relative, (None, b""))
        if packs_a_secret(content, self._redactor):
            return file.unlink()
        if (clean := masked if content == real else self._redactor.file(content)) is not content:
            disk.replace(file, clean)
        return file.chmod(found.st_mode)


def _copy(origin: Path, place: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    copy_entry(origin, place, left_out=CACHES)
