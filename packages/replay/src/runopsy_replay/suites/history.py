"""Each replay is kept as an experiment: `replays/ID/` in the store, a journal with one line for each item."""

import contextlib
import fcntl
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from runopsy_core import disk
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.run.records import Event
from runopsy_core.store.journal import JournalWriter, read_events
from runopsy_core.store.layout import check_version
from runopsy_core.store.runs import Store
from runopsy_core.store.writer import JOURNAL
from runopsy_replay.suites.items import Item
from runopsy_replay.suites.records import ItemResult, Moved, ReplayReport

_PRIVATE = ("t", "h", "wanted", "code", "options")


def _could_lock(descriptor: int, how: int) -> bool:
    try:
        fcntl.flock(descriptor, how | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@dataclass
class Experiment:
    folder: Path
    header: Event
    results: dict[str, ItemResult]

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def items(self) -> list[Item]:
        return [Item(*item) for item in self.header["wanted"]]

    @property
    def remaining(self) -> list[Item]:
        return [item for item in self.items if item.name not in self.results]

    @property
    def is_running(self) -> bool:
        with (self.folder / JOURNAL).open("rb") as journal:
            return not _could_lock(journal.fileno(), fcntl.LOCK_SH)

    def document(self) -> ReplayReport:
        items = [self.results[item.name] for item in self.items if item.name in self.results]
        counts = Counter(item["status"] for item in items)
        shown = {key: value for key, value in self.header.items() if key not in _PRIVATE}
        return {
            **cast(ReplayReport, shown),
            "id": self.id,
            "status": "finished" if not self.remaining else "running" if self.is_running else "interrupted",
            "total": len(self.header["wanted"]),
            "same": counts["same"],
            "partial": counts["partial"],
            "changed": counts["changed"],
            "errored": counts["errored"],
            "check": self.header.get("options", {}).get("check"),
            "items": items,
        }

    @contextlib.contextmanager
    def appending(self) -> Iterator[Callable[[ItemResult], None]]:
        """Gives the function that keeps one item's result."""
        with contextlib.closing(JournalWriter(self.folder / JOURNAL)) as journal:
            while not _could_lock(journal.descriptor, fcntl.LOCK_EX):
                if self.is_running:  # Otherwise a watcher held the lock for a moment.
                    raise Refused(f"Replay {self.id} is still running; wait for it to end.")

            def add(result: ItemResult) -> None:
                journal.append({"t": "item", "v": result})
                self.results[result["name"]] = result

            yield add


def begin(store: Store, items: list[Item], **facts: Any) -> Experiment:
    _ = store.key  # Creates a missing store.
    folder = store.path / "replays" / os.urandom(6).hex()
    header = {"t": "replay", "version": 1, "started": time.time(), **facts, "wanted": [list(item) for item in items]}
    disk.make_folder(folder)
    with contextlib.closing(JournalWriter(folder / JOURNAL)) as journal:
        journal.append(header)
    return Experiment(folder, header, {})


def keep(store: Store, document: ReplayReport) -> ReplayReport:
    """Store the finished result of a replay that ran elsewhere."""
    facts = {key: value for key, value in document.items() if key not in (*_PRIVATE, "items", "id")}
    experiment = begin(store, [Item(item["name"]) for item in document["items"]], **facts)
    with experiment.appending() as add:
        for item in document["items"]:
            add(item)
    return experiment.document()


def _read(folder: Path) -> Experiment | None:
    events = read_events(folder / JOURNAL)
    header = next(events, {})
    if header.get("t") != "replay":
        return None
    check_version(header.get("version"), f"Replay {folder.name}")
    return Experiment(folder, header, {event["v"]["name"]: event["v"] for event in events if event["t"] == "item"})


def experiments(store: Store, prefix: str = "") -> list[Experiment]:
    """Newest first."""
    folders = (file.parent for file in store.path.glob(f"replays/*/{JOURNAL}") if file.parent.name.startswith(prefix))
    return sorted(filter(None, map(_read, folders)), key=lambda found: found.header["started"], reverse=True)


def unfinished_with(store: Store, run_id: str, among_latest: int = 20) -> list[ReplayReport]:
    """The recent replays that were asked to replay a run, and that are running or were stopped."""
    journals = sorted(store.path.glob(f"replays/*/{JOURNAL}"), key=lambda file: -file.stat().st_mtime)
    found = []
    for file in journals[:among_latest]:
        with contextlib.suppress(RunopsyError):  # A damaged replay must not keep a run from being read.
            is_wanted = any(Item(*item).run == run_id for item in next(read_events(file), {}).get("wanted", ()))
            if is_wanted and (experiment := _read(file.parent)) and experiment.remaining:
                found.append(experiment.document())
    return found


def find(store: Store, given: str) -> Experiment:
    """By an id, a unique prefix, `last`, or `previous` for the one before it."""
    name = given.strip().lower()
    place = {"last": 0, "previous": 1}.get(name)
    found = experiments(store, name) if place is None else experiments(store)[place : place + 1]
    if len(found) != 1:
        said = f"{given!r} fits {len(found)} replays" if found else f"There is no replay {given!r} in {store.path}"
        raise RunopsyError(f"{said}; `runopsy replay --list` lists them.")
    return found[0]


def compare(left: Experiment, right: Experiment) -> list[Moved]:
    """The items that did not end alike in both. One that only one of them has is listed too."""

    def outcome(item: ItemResult | None) -> Any:
        return item and (item["status"], item["first_difference"], item["new_output"], item["error"])

    pairs = [(name, left.results.get(name), right.results.get(name)) for name in sorted(left.results | right.results)]
    return [Moved(name=name, left=old, right=new) for name, old, new in pairs if outcome(old) != outcome(new)]


def summary(experiment: Experiment) -> dict[str, object]:
    return {key: value for key, value in experiment.document().items() if key != "items"}
