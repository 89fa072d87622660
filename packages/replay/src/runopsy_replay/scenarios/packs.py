"""Where scenarios come from: a path, a git URL pinned to a commit, or the pack that ships with us."""

import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.layout import check_version
from runopsy_core.store.runs import Store
from runopsy_replay.git import run_git
from runopsy_replay.operations.project import Project
from runopsy_replay.scenarios.definition import FILE_NAME, load_scenario

PINS = "runopsy-packs.json"
STARTER = Path(__file__).with_name("starter-pack")


class Pin(TypedDict):
    source: str
    git: bool
    pin: str


def scenario_folders(pack: Path) -> list[Path]:
    if (pack / FILE_NAME).exists():
        return [pack]
    found = sorted(path.parent for depth in ("*", "*/*") for path in pack.glob(f"{depth}/{FILE_NAME}"))
    if not found:
        raise RunopsyError(f"There is no {FILE_NAME} in {pack} or its folders; `runopsy scenario new` makes one.")
    return found


def read_pins(project: Project) -> dict[str, Pin]:
    if not (project.folder / PINS).exists():
        return {}
    try:
        pins = json.loads((project.folder / PINS).read_bytes())
        check_version(pins["version"], PINS)
        if all(isinstance(pack["source"], str) and pack["pin"].isalnum() for pack in pins["packs"].values()):
            return dict(pins["packs"])
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise RunopsyError(f"{PINS} is damaged; restore it, or remove it and add the packs again.")


def _digest(pack: Path) -> str:
    return content_digest(" ".join(load_scenario(folder).version for folder in scenario_folders(pack)).encode())


def _fetch(store: Store, url: str, ref: str) -> Path:
    """Check `ref` out in the store, in a folder named by its commit and with no history."""
    _ = store.key
    disk.make_folder(store.path / "packs")
    with tempfile.TemporaryDirectory(dir=store.path / "packs") as scratch:
        clone = Path(scratch, "clone")

        def git(*words: str) -> str:
            ended = run_git(".", *words, env={"GIT_TERMINAL_PROMPT": "0"}, literal_paths=False, timeout=600)
            if ended.exit_code:
                cause = ended.stderr.strip().partition("\n")[0] or "there is no such ref"
                raise RunopsyError(f"Cannot fetch {ref} of the pack {url} ({cause}); check the URL and --ref.")
            return ended.stdout.strip()

        git("clone", "-q", "--mirror", "--", url, f"{scratch}/history")
        history = ("--git-dir", f"{scratch}/history")
        commit = git(*history, "rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")
        if not (store.path / "packs" / commit).exists():
            clone.mkdir()
            git(*history, "--work-tree", str(clone), "checkout", "-q", commit, "--", ":/")
            clone.rename(store.path / "packs" / commit)
    return store.path / "packs" / commit


def add_pack(project: Project, source: str, name: str | None, ref: str | None) -> tuple[str, Pin]:
    """Check a pack, and pin it: a git pack to its commit, a folder to its content."""
    if Path(source).is_dir() and ref is None and not source.endswith(".git"):
        entry = Pin(source=os.path.relpath(source, project.folder), git=False, pin=_digest(Path(source)))
    else:
        folder = _fetch(project.store, source.removeprefix("git+"), ref or "HEAD")
        _digest(folder)
        entry = {"source": source.removeprefix("git+"), "git": True, "pin": folder.name}
    name = name or Path(source).absolute().name.removesuffix(".git")
    pins = {"version": 1, "packs": {**read_pins(project), name: entry}}
    disk.replace(project.folder / PINS, json.dumps(pins, indent=2).encode() + b"\n")
    return name, entry


def _pack_folder(store: Store, name: str, entry: Pin) -> Path:
    if entry.get("git"):
        cached = store.path / "packs" / entry["pin"]
        return cached if cached.exists() else _fetch(store, entry["source"], entry["pin"])
    if _digest(folder := Path(entry["source"])) != entry["pin"]:
        raise RunopsyError(
            f"The pack {name} has changed since it was pinned; run `runopsy scenario add {folder}` again."
        )
    return folder


def known_scenarios(project: Project) -> list[tuple[str, Path]]:
    """Each with the name of its pack."""
    packs = {"starter": STARTER} | {
        name: _pack_folder(project.store, name, entry) for name, entry in read_pins(project).items()
    }
    return [(name, folder) for name, pack in packs.items() for folder in scenario_folders(pack)]


def find_scenarios(project: Project, targets: Sequence[str]) -> list[Path]:
    """A target is a folder, a pack's name or a scenario's. With none: the added packs, or else the starter pack."""
    if not targets:
        known = known_scenarios(project)
        return [folder for pack, folder in known if pack != "starter"] or [folder for _, folder in known]
    found = []
    for target in targets:
        path = Path(target).parent if Path(target).name == FILE_NAME else Path(target)
        named = (
            scenario_folders(path)
            if path.is_dir()
            else [
                folder
                for pack, folder in known_scenarios(project)
                if target in (pack, folder.name, f"{pack}/{folder.name}")
            ]
        )
        if not named:
            raise RunopsyError(f"There is no scenario or pack {target!r}; `runopsy scenario list` names them.")
        found += named
    return list(dict.fromkeys(found))
