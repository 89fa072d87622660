"""Builds a `Run` from its journal. Damage becomes a gap wherever the rest can still be read."""

import functools
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runopsy_core.collector import collector_paused
from runopsy_core.errors import RunopsyError
from runopsy_core.journal import Event, read_ends, read_events
from runopsy_core.model import Checkpoint, Gap, Header, Run, Step, ValueRead
from runopsy_core.store import Store, check_version, stopped_status
from runopsy_core.vault import Vault
from runopsy_core.writer import JOURNAL, OTHER_PROCESS, VAULT


@functools.cache
def _steps_adapter() -> TypeAdapter[list[Step]]:
    return TypeAdapter(list[Step])


@collector_paused()
def load_run(store: Store, run_id: str) -> Run:
    try:
        return _load(store, run_id)
    except (ValidationError, KeyError, TypeError, FileNotFoundError):
        raise RunopsyError(
            f"The journal of run {run_id} is damaged beyond reading; remove it with `runopsy rm {run_id}`."
        ) from None


def _load(store: Store, run_id: str) -> Run:
    folder = store.run_folder(run_id)
    # Asked before reading, so that a run which ends meanwhile is not taken for an interrupted one.
    unfinished: Any = stopped_status(folder)
    if version := read_ends(folder / JOURNAL)[0].get("version"):
        check_version(version, f"Run {run_id}")
    events = read_events(folder / JOURNAL)
    first = next(events, None) or {"t": "run", "id": run_id, "kind": "unknown", "started": 0.0}
    run = Run(store, Header.model_validate(first), Vault(folder / VAULT))
    run.status = unfinished
    calls: dict[int, Event] = {}
    event = first
    for event in events:
        kind = event["t"]
        if kind == "call":
            event["vault"] = run.vault
            calls[event["i"]] = event
        elif kind == "done":
            if event["i"] in calls:
                calls[event["i"]].update(event)
        else:
            _absorb(run, kind, event)
    run.head = event.get("h", "")
    run.steps = _steps_adapter().validate_python([calls[index] for index in sorted(calls)])
    if (folder / OTHER_PROCESS).exists():
        run.gaps.append(Gap("another process made calls, which were not recorded"))
    if run.ending and not run.vault.is_whole():
        run.gaps.append(Gap("the vault is damaged, so some arguments and results are lost", damage=True))
    return run


def _absorb(run: Run, kind: str, event: Event) -> None:
    if kind == "value":
        run.values.append(ValueRead(event["c"], event.get("p", 0), event["a"], run.vault.get(event["v"])))
    elif kind == "files":
        run.checkpoints.append(Checkpoint(event["when"], event["i"], event["ref"]))
    elif kind == "gap":
        run.gaps.append(Gap(event["why"], event.get("i"), event.get("damage", False)))
    elif kind == "note":
        run.notes[event["key"]] = event["v"]
    elif kind == "end":
        run.status, run.ending = event["status"], event
