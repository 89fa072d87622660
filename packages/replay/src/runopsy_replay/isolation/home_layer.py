"""A fork's throw-away layer over the home folder. What the recorded run changed there is put back as it was."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from runopsy_adapter.home_paths import is_housekeeping
from runopsy_core.files.exclusions import is_credential_file
from runopsy_core.files.restore import apply_delta
from runopsy_core.files.snapshots import Delta, file_signature
from runopsy_core.store.blobs import Blobs
from runopsy_replay.isolation.access import Access, cache_folder
from runopsy_replay.isolation.bubblewrap import can_keep_overlay, white_out
from runopsy_replay.isolation.copying import imitate_layer, is_small

_COPIED_BYTES = 1 << 20
_USUAL_FOLDERS = (".config", ".local", ".local/share", ".local/state")
_VARIABLES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME")


class HomeLayer:
    """The layer is `folder`. Where overlays do not work it is a partial copy, and the rest is `lent`, read-only."""

    def __init__(self, home: str, folder: Path, before: Delta, blobs: Blobs, hidden: Iterable[str] = ()) -> None:
        """`hidden` are files, from the home folder on, that the layer lacks."""
        self.home, self.folder = Path(home), folder
        self.lent: list[Path] = []
        self._blobs = blobs
        self._before = _restorable({**before, **dict.fromkeys(hidden)})
        self._built: dict[str, tuple[int, ...]] = {}
        self._cache = Path(cache_folder())
        folder.mkdir(0o700)

    def mount(self, access: Access) -> None:
        """For isolation `sandbox`, where the layer appears at the home folder's own path."""
        if can_keep_overlay(str(self.home)):
            self._seed_overlay()
            access.overlaid.append((self.folder, str(self.home)))
            access.layers_cache = not self._cache.is_relative_to(self.home)
        else:
            self._imitate()
            access.writable.append((str(self.folder), str(self.home)))
            access.read_only += [(str(entry), str(entry)) for entry in self.lent]
            access.layers_cache = not self._restores_cache()
        self._built = self._files()

    def link(self, environment: Mapping[str, str]) -> dict[str, str]:
        """For isolation `guard`, which has no mounts. Returns the variables that lead a program to the layer."""
        self._imitate()
        for entry in self.lent:
            self._place_of(entry).symlink_to(entry)
        self._built = self._files()
        folders = {name: Path(os.path.realpath(environment[name])) for name in _VARIABLES if environment.get(name)}
        folders["HOME"] = self.home
        if self._restores_cache():
            folders["XDG_CACHE_HOME"] = self._cache
        return {name: str(self._place_of(path)) for name, path in folders.items() if path.is_relative_to(self.home)}

    def discarded(self) -> list[str]:
        """What the fork changed outside the cache, with people's files before programs'."""
        now = self._files()
        changed = {path for path in now.keys() | self._built.keys() if now.get(path) != self._built.get(path)}
        mount_points = {str(entry.relative_to(self.home)) for entry in self.lent}
        files = [path for path in changed - mount_points if not (self.folder / path).is_dir()]
        named = [path for path in files if not (self.home / path).is_relative_to(self._cache)]
        return [f"~/{path}" for path in sorted(named, key=lambda path: (is_housekeeping(path), path))]

    def _place_of(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.home)

    def _restores_cache(self) -> bool:
        return any((self.home / path).is_relative_to(self._cache) for path in self._before)

    def _seed_overlay(self) -> None:
        apply_delta(self.folder, self._before, self._blobs)
        for path, entry in self._before.items():
            if entry is None and os.path.lexists(self.home / path):
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                white_out(self.folder / path)

    def _imitate(self) -> None:
        restored = {self.home / path for path in self._before}
        opened = {folder for path in restored for folder in path.parents}
        opened.update(self.home / path for path in _USUAL_FOLDERS)

        def is_copied(entry: Path) -> bool:
            is_programs = is_housekeeping(str(entry.relative_to(self.home))) and not is_credential_file(entry.name)
            return is_programs and entry != self._cache and is_small(entry, _COPIED_BYTES)

        lacking = imitate_layer(self.home, self.folder, is_copied, opened)
        self.lent = [entry for entry in lacking if entry not in restored]
        apply_delta(self.folder, self._before, self._blobs)

    def _files(self) -> dict[str, tuple[int, ...]]:
        found = {}
        for folder, _, names in os.walk(self.folder):
            for path in (Path(folder, name) for name in names):
                with contextlib.suppress(OSError):
                    found[str(path.relative_to(self.folder))] = file_signature(path.lstat())
        return found


def _restorable(before: Delta) -> Delta:
    """Without what was not kept, folders that only had their mode set, and what lay in a folder that the run made."""
    made = {path for path, entry in before.items() if entry is None}
    return {
        path: entry
        for path, entry in before.items()
        if (entry is None or entry[0] in "fl") and not any(str(folder) in made for folder in Path(path).parents)
    }
