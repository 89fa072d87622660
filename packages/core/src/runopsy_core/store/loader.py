"""Builds a trace from its journal. Damage becomes a gap wherever the rest can still be read."""

import functools
import itertools
import operator
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from runopsy_core.errors import RunopsyError
from runopsy_core.gc_pause import gc_paused
from runopsy_core.run.model import Checkpoint, Gap, Header, Step, Trace, ValueRead
from runopsy_core.run.records import Event
from runopsy_core.store.journal import read_batches, read_ends
from runopsy_core.store.layout import check_version, stopped_status
from runopsy_core.store.upgrades import cause_of_gap, upgrade_notes, upgraded_stage_result
from runopsy_core.store.vault import Vault
from runopsy_core.store.writer import JOURNAL, OTHER_PROCESS, OTHER_PROCESS_GAP, UNWRITTEN, VAULT

T = TypeVar("T", bound=Trace)


@functools.cache
def _steps_adapter() -> TypeAdapter[list[Step]]:
    return TypeAdapter(list[Step])


@gc_paused()
def load_trace(folder: Path, make: Callable[[Header, Vault], T]) -> T:
    try:
        return _load(folder, make)
    except (ValidationError, KeyError, TypeError, FileNotFoundError):
        raise RunopsyError(
            f"The journal of run {folder.name} is damaged beyond reading; remove it with `runopsy rm {folder.name}`."
        ) from None


def _load(folder: Path, make: Callable[[Header, Vault], T]) -> T:
    run_id = folder.name
    # Asked before reading, so that a run which ends meanwhile is not taken for an interrupted one.
    unfinished: Any = stopped_status(folder)
    if version := read_ends(folder / JOURNAL)[0].get("version"):
        check_version(version, f"Run {run_id}")
    batches = read_batches(folder / JOURNAL)
    first, *rest = next(batches, None) or [{"t": "run", "id": run_id, "kind": "unknown", "started": 0.0}]
    run = make(Header.model_validate(first), vault := Vault(folder / VAULT))
    run.status = unfinished
    validate, begun, event = _steps_adapter().validate_python, dict[int, Event](), first
    for batch in itertools.chain([rest], batches):
        # Steps are built as they end, so that a long run's events are not all in memory at once.
        ended = []
        for event in batch:
            kind = event["t"]
            if kind == "call":
                event["vault"] = vault
                begun[event["i"]] = event
            elif kind != "done":
                _absorb(run, kind, event)
            elif call := begun.pop(event["i"], None):
                call.update(event)
                if call["k"] == "stage":
                    call["r"] = upgraded_stage_result(vault.get(call.get("r")))
                ended.append(call)
        run.steps += validate(ended)
    upgrade_notes(run.notes)
    run.head = event.get("h", "")
    run.steps += validate(list(begun.values()))
    run.steps.sort(key=operator.attrgetter("index"))
    if (folder / OTHER_PROCESS).exists():
        run.gaps.append(Gap(OTHER_PROCESS_GAP, cause="lost_calls"))
    if (folder / UNWRITTEN).exists():
        run.gaps.append(Gap("the journal could not be written, so calls are missing", cause="lost_calls"))
    if run.ending and not vault.is_whole():
        run.gaps.append(Gap("the vault is damaged, so some arguments and results are lost", damage=True))
    return run


def _absorb(run: Trace, kind: str, event: Event) -> None:
    if kind == "value":
        run.values.append(ValueRead(event["c"], event.get("p", 0), event["a"], run.vault.get(event["v"])))
    elif kind == "files":
        run.checkpoints.append(Checkpoint(event["when"], event["i"], event["ref"]))
    elif kind == "state":
        run.agent_state[event["place"]] = event["ref"]
    elif kind == "home":
        run.home_before[event["path"]] = event["was"] and tuple(event["was"])
    elif kind == "gap":
        run.gaps.append(Gap(event["why"], event.get("i"), event.get("damage", False), cause_of_gap(event)))
    elif kind == "note":
        run.notes[event["key"]] = event["v"]
    elif kind == "tags":
        run.tags = event["v"] | run.tags if event["inferred"] else run.tags | event["v"]
    elif kind == "end":
        run.status, run.ending = event["status"], event
