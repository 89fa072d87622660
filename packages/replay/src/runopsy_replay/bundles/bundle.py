"""A bundle in memory. Payloads are inline trees, and paths begin with `ROOT`, wherever the checkout was."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from runopsy_core.run.records import Entry, Event
from runopsy_core.values.trees import Tree
from runopsy_replay.bundles.records import BundledCheckpoint, BundledEnding, BundledGap, BundleManifest, Clock
from runopsy_replay.databases.catalog import Fixture, TableRows

REPRO_VERSION = 1
ROOT = "/__checkout__"
PAYLOAD_KEYS = ("args", "asked", "r")
"""The keys of a call that hold trees."""
NEW_CODE = "ran_new_code"
"""In the output of a replayed request: the failing function ran, and has been edited."""


@dataclass
class BundledRun:
    """One run. Calls, values, gaps and the ending use the journal's keys."""

    header: Event = field(default_factory=dict)
    entry: Entry | None = None
    calls: list[Event] = field(default_factory=list)
    values: list[Event] = field(default_factory=list)
    checkpoints: list[BundledCheckpoint] = field(default_factory=list)
    notes: dict[str, Tree] = field(default_factory=dict)
    gaps: list[BundledGap] = field(default_factory=list)
    ending: BundledEnding = field(default_factory=BundledEnding)

    def mapped(self, change: Callable[[Tree], Tree]) -> "BundledRun":
        """With `change` applied to every part that may hold what the program saw or said."""

        def at(holder: Mapping[str, Any], *keys: str) -> Any:
            return {key: change(item) if key in keys else item for key, item in holder.items()}

        return replace(
            self,
            header=at(self.header, "title", "workspace"),
            entry=change(self.entry),
            calls=[at(call, "n", "m", "f", *PAYLOAD_KEYS) for call in self.calls],
            values=[at(value, "v") for value in self.values],
            notes=at(self.notes, *self.notes),
            gaps=[at(gap, "why") for gap in self.gaps],
            ending=at(self.ending, "output", "error"),
        )

    def with_inner(self, indexes: set[int]) -> set[int]:
        """These steps, and the steps made inside them."""
        found = set(indexes)
        for call in self.calls:
            if call.get("p") in found:
                found.add(call["i"])
        return found

    def without(self, indexes: set[int]) -> "BundledRun":
        gone = self.with_inner(indexes)
        return replace(
            self,
            calls=[call for call in self.calls if call["i"] not in gone],
            values=[value for value in self.values if value.get("p") not in gone],
            checkpoints=[point for point in self.checkpoints if point["when"] != "after" or point["i"] not in gone],
        )


@dataclass
class Bundle:
    manifest: BundleManifest
    run: BundledRun
    ancestors: list[BundledRun] = field(default_factory=list)
    """A fork's parent, and so on: they say which effects have already happened."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The contents that checkpoints name, by digest."""
    databases: list[Fixture] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    env: Clock = field(default_factory=lambda: Clock(clock=0))
    unknown_keys: dict[str, dict[str, Tree]] = field(default_factory=dict)
    unknown_members: dict[str, bytes] = field(default_factory=dict)

    @property
    def recordings(self) -> list[BundledRun]:
        return [self.run, *self.ancestors]

    @property
    def tables(self) -> list[TableRows]:
        return [table for database in self.databases for table in database["tables"]]

    def scratch_steps(self) -> set[int]:
        """The statements that a repro sends to a scratch database, so that their recorded results go unused."""
        dialects = {database["dialect"] for database in self.databases}
        statements = {call["i"]: call.get("m") or {} for call in self.run.calls if call["k"] == "sql"}
        return {index for index, it in statements.items() if it.get("database") and it.get("dialect") in dialects}

    def named_files(self) -> set[str]:
        entries = (entry for run in self.recordings for point in run.checkpoints for entry in point["files"].values())
        return {entry[2] for entry in entries if entry and entry[0] in "fr"}

    def copy(self) -> "Bundle":
        return copy.deepcopy(self)
