"""What an experiment has paid for so far, kept in the store so that an interrupted one goes on from there."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import orjson
from blake3 import blake3

from runopsy_core import disk
from runopsy_core.errors import Refused
from runopsy_core.store.layout import FORMAT_VERSION, check_version
from runopsy_core.store.runs import Store
from runopsy_replay.experiments.plans import SampledPlan
from runopsy_replay.experiments.search import Sample
from runopsy_replay.operations import approvals
from runopsy_replay.planning.documents import Document, document_id, to_document


class Progress:
    """A folder: `plan` says whose it is, and each sample has a file under its number."""

    def __init__(self, folder: Path, store: Store, plan: SampledPlan) -> None:
        self._folder, self._store, self._plan = folder, store, plan
        self._state = self.read("plan") or {}
        if self._state.get("finished"):
            self._state = {}
        if plan.id not in self._state.get("plans", ()):
            approvals.check_unused(store, plan.id)

    @property
    def done(self) -> int:
        return sum(name.isdecimal() for name in os.listdir(self._folder)) if self._state else 0

    def read(self, name: object) -> Document | None:
        path = self._folder / str(name)
        if not path.exists():
            return None
        document: Document = orjson.loads(disk.read_sealed(path))
        check_version(document.get("version"), f"The experiment file {path}")
        return document

    def write(self, name: object, content: Any) -> None:
        disk.replace(self._folder / str(name), disk.seal(orjson.dumps({**content, "version": FORMAT_VERSION})))

    def begin(self, stages_run: str, width: int) -> int:
        """Spend the approval. Returns the width that the search began with, for another would ask for other forks."""
        if not self._state:
            for name in os.listdir(self._folder):
                (self._folder / name).unlink()
            self._state = {"run": self._plan.run, "plans": [], "width": width, "seed": os.urandom(8).hex()}
        resuming = self._plan.id in self._state["plans"]
        approvals.spend(self._store, self._plan, stages_run, resuming=resuming)
        if not resuming:
            self._state["plans"].append(self._plan.id)
        self._state |= {"latest": self._plan.id, "stages_run": stages_run}
        self.write("plan", self._state)
        return int(self._state["width"])

    def run_id(self, number: int, attempt: int) -> str:
        """Known beforehand, so that a fork which ended just before an interruption is found again."""
        return blake3(f"{self._state['seed']} {number} {attempt}".encode()).hexdigest(6)

    def finish(self) -> None:
        self.write("plan", {**self._state, "finished": True})


def _folder_of(store: Store, plan: SampledPlan, document: Document) -> Path:
    """The same request, planned again, finds the same progress. Two functions may share a name, so not theirs."""
    key = plan.id if plan.check_is_function else document_id({**document, "stages_run": ""}, store)
    return store.path / "experiments" / key


class Standing(NamedTuple):
    """How far an unfinished experiment has come."""

    is_running: bool
    samples: list[Sample]


def standing_of(store: Store, plan: SampledPlan) -> Standing | None:
    """For whoever watches; it takes no lock. None before it begins, after it ends, and once a new plan took it over."""
    folder = _folder_of(store, plan, to_document(plan))
    try:
        state = orjson.loads(disk.read_sealed(folder / "plan"))
        if state.get("finished") or plan.id != state.get("latest", state["plans"][-1]):
            return None
        numbers = sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
        samples = [orjson.loads(disk.read_sealed(folder / str(number))) for number in numbers]
    except FileNotFoundError:
        return None
    stages = store.summary(state["stages_run"]) if "stages_run" in state else None
    return Standing(bool(stages and stages.status == "running"), samples)


@contextlib.contextmanager
def open_progress(store: Store, plan: SampledPlan, document: Document) -> Iterator[Progress]:
    with contextlib.ExitStack() as held:
        with store.lock():  # So that `gc` cannot remove the folder before it is ours.
            disk.make_folder(folder := _folder_of(store, plan, document))
            held.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refused("This plan is already in progress in another process; wait for that to end.") from None
        yield Progress(folder, store, plan)
