"""What a replay is asked to run: runs of the store, or the bundles of a dataset."""

import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runopsy_adapter.recording.launches import count_offshoots
from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Run, Store
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.bundles.checkout import find_home, missing_program
from runopsy_replay.bundles.environment import environment_of
from runopsy_replay.bundles.importing import import_bundle
from runopsy_replay.bundles.openings import open_bundle
from runopsy_replay.forks.protocol import Environment
from runopsy_replay.operations.project import Project
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.suites import datasets

_importing = threading.Lock()


class Item(NamedTuple):
    name: str
    run: str | None = None
    file: str | None = None


class Opened(NamedTuple):
    run: Run
    bundle: Bundle | None = None

    def environment(self, spec: ReplaySpec) -> Environment | None:
        """Gives a bundle's program the variables that it had. Where a live model is, and its key, are today's."""
        return environment_of(self.bundle, live_model=spec.rules.network) if self.bundle else None


def select(project: Project, runs: Sequence[str], dataset: str | None, limit: int | None = None) -> list[Item]:
    """With neither runs nor a dataset, every recorded run of the store, oldest first."""
    store = project.store
    if runs and dataset is not None:
        raise RunopsyError("Give runs or --dataset, not both.")
    if named := next((name for name in datasets.all_names(project) if name in runs and not _is_run(store, name)), None):
        raise RunopsyError(f"{named} is a dataset, not a run; give --dataset {named}.")
    if dataset is not None:
        items = [Item(file.stem, file=str(file)) for file in datasets.files_in(datasets.existing(project, dataset))]
    else:
        found = map(store.resolve, runs) if runs else recorded_runs(store)
        items = [Item(run, run) for run in dict.fromkeys(found)]
    if not items:
        place = f"The dataset {dataset} is empty" if dataset else f"There is no recorded run in {store.path}"
        raise RunopsyError(f"{place}; record one with `runopsy record -- CMD`, and see `runopsy dataset --help`.")
    return items[:limit]


def _is_run(store: Store, name: str) -> bool:
    return name == "last" or any(run.startswith(name) for run in store.ids())


def recorded_runs(store: Store) -> list[str]:
    recorded = [run.id for run in reversed(store.summaries()) if run.kind in ("agent", "command")]
    return [run for run in recorded if not count_offshoots(store.run_folder(run))]  # Not a server's own process.


def open_item(item: Item, project: Project) -> Opened:
    store = project.store
    if item.file is None:
        return Opened(store.load(item.run or item.name))
    bundle = open_bundle(item.file, store, "replay")
    home = find_home(bundle, project.folder)
    if reason := missing_program(bundle, home):
        raise RunopsyError(reason)
    return Opened(bring_in(bundle, store, home), bundle)


def bring_in(bundle: Bundle, store: Store, home: Path) -> Run:
    """Import a bundle only to replay it, so that it becomes neither `last` nor an item of the next replay."""
    for recording in bundle.recordings:
        recording.header["kind"] = "verify"
    with _importing:
        run = import_bundle(bundle, store, home)
        if run.status == "interrupted" and not run.ending:  # An earlier import was killed half-way.
            disk.remove_tree(store.run_folder(run.id))
            run = import_bundle(bundle, store, home)
    return run
