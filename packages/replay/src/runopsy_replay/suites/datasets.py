"""A dataset is a folder of bundles, one for each run, made to be committed."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.store.layout import check_version
from runopsy_core.store.runs import Run
from runopsy_replay.bundles import archive
from runopsy_replay.bundles.building import from_run
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.bundles.checkout import repository_top
from runopsy_replay.operations.project import Project

FOLDER = "runopsy-datasets"
MARK = "dataset.json"
BUNDLE_SUFFIXES = (".repro", ".recording")


def root(project: Project) -> Path:
    """`[replay] datasets`, or the nearest `runopsy-datasets` in this repository, or a new one here."""
    settings, here = project.settings, project.folder
    if settings.path and (named := settings.strings("replay", "datasets")):
        return settings.path.parent / named[0]
    top = repository_top(here) or here
    above = (folder / FOLDER for folder in (here, *here.parents) if folder.is_relative_to(top))
    return next(filter(Path.is_dir, above), here / FOLDER)


def folder_of(project: Project, name: str) -> Path:
    """A name with a slash in it is a folder."""
    if "/" in name:
        return project.folder / name
    if not re.fullmatch(r"\w[\w. -]{0,99}", name):
        raise RunopsyError(f"{name!r} cannot name a dataset; use up to 100 letters, digits, dots and hyphens.")
    # One spelling on every file system, whether or not it tells letter case apart.
    known = all_names(project)
    return root(project) / (
        name if name in known else next((old for old in known if old.lower() == name.lower()), name)
    )


def all_names(project: Project) -> list[str]:
    return sorted(mark.parent.name for mark in root(project).glob(f"*/{MARK}"))


def existing(project: Project, name: str) -> Path:
    if not (folder := folder_of(project, name)).is_dir():
        known = f"there are {', '.join(names)}" if (names := all_names(project)) else "`runopsy dataset add` makes one"
        raise RunopsyError(f"There is no dataset {folder.name!r} in {folder.parent}; {known}.")
    return folder


def files_in(folder: Path) -> list[Path]:
    if (mark := folder / MARK).exists():
        try:
            version = json.loads(mark.read_bytes())["version"]
        except (ValueError, KeyError, TypeError, RecursionError):
            raise RunopsyError(f'{mark} is damaged; restore it, or write {{"version": 1}} in it.') from None
        check_version(version, f"The dataset {folder.name}")
    return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".repro" and path.name[0] != ".")


def bundle_of(run: Run) -> Bundle:
    """Without the bundles that lay in its workspace, or each one would hold all that came before it."""
    bundle = from_run(run)
    for point in (point for recording in bundle.recordings for point in recording.checkpoints):
        point["files"] = {path: entry for path, entry in point["files"].items() if not path.endswith(BUNDLE_SUFFIXES)}
    bundle.files = {digest: bundle.files[digest] for digest in sorted(bundle.named_files())}
    return bundle


def add_runs(folder: Path, runs: Iterable[Run]) -> list[str]:
    """The names of the items that are new. If any run is unfit, none is added."""
    unique = {run.id: run for run in runs}
    for run in unique.values():
        if run.header.payloads == "hashes" or not run.entry or run.status == "running":
            lack = "has not ended" if run.status == "running" else "holds no program and results to replay"
            raise RunopsyError(f"Run {run.id} {lack}; leave it out.")
    present = {path.stem for path in files_in(folder)} if folder.exists() else set()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / MARK).exists():
        (folder / MARK).write_text('{"version": 1}\n')
    new = [name for name in unique if name not in present]
    for name in new:
        archive.write(bundle_of(unique[name]), folder / f"{name}.repro")
    return new


def remove_items(folder: Path, names: Iterable[str]) -> list[str]:
    """Each name is an item's, or the start of just one."""
    files, chosen = files_in(folder), {}
    for name in names:
        found = [file for file in files if name in (file.stem, file.name)]
        found = found or [file for file in files if name and file.stem.startswith(name.lower())]
        if len(found) != 1:
            raise RunopsyError(f"{name!r} fits {len(found)} items; see `runopsy dataset list {folder.name}`.")
        chosen[found[0].stem] = found[0]
    for file in chosen.values():
        file.unlink()
    return list(chosen)
