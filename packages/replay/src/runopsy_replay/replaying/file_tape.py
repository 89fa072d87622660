"""Rolls a fork's workspace forward as steps are served, so the program sees the files that it saw then."""

import os
import shutil
from collections import deque
from pathlib import Path

from runopsy_adapter.recording.workspace import WorkspaceTracker, is_git_index
from runopsy_core.files.restore import apply_delta, entries_before, set_times
from runopsy_core.files.snapshots import Delta, Manifest, Times, advance, read_delta, read_times
from runopsy_core.run.model import Checkpoint, Step
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Run


class FileTape:
    def __init__(self, source: Run, tracker: WorkspaceTracker, blobs: Blobs, later: Path, mounted: list[str]) -> None:
        """`mounted` are the lent paths that the sandbox lays over their places."""
        self._source, self.tracker, self._blobs, self._later = source, tracker, blobs, later
        self._root, self._mounted = Path(tracker.scanner.root), mounted
        self._replaced: set[str] = set()
        self._then: Manifest = {**tracker.scanner.manifest}
        """The files as the recording had them at this point, with today's code where that is tried."""
        self._after: dict[tuple[str, int], list[tuple[int, str]]] = {}
        for run in source.lineage:
            for number, checkpoint in enumerate(run.checkpoints):
                if checkpoint.when == "after":
                    self._after.setdefault((run.id, checkpoint.step), []).append((number, checkpoint.ref))
        self._ahead = [c for c in source.checkpoints if not c.is_initial]
        self._inherited: list[Checkpoint] = [c for c in source.checkpoints if c.when == "before"]
        self._between = deque(c for c in source.checkpoints if c.when == "between")

    def serve(self, run: Run, steps: list[tuple[Step, int]]) -> None:
        """Apply what these steps of `run` did to the files. Each comes with its index in the fork."""
        changes = [(*found, index) for step, index in steps for found in self._after.get((run.id, step.index), ())]
        if run is self._source:
            self._retime_own_writes(steps[0][0].index, steps[0][1])
        for _, ref, index in sorted(changes):
            delta = {path: entry for path, entry in read_delta(self._blobs, ref).items() if path not in self._replaced}
            self._apply("after", index, delta, read_times(self._blobs, ref))

    def _retime_own_writes(self, recorded_index: int, index: int) -> None:
        """What the program has just written again must not look newer than what a served tool made of it."""
        scanner = self.tracker.scanner
        while self._between and self._between[0].step <= recorded_index:
            ref = self._between.popleft().ref
            delta, times = read_delta(self._blobs, ref), read_times(self._blobs, ref)
            same = {path: time for path, time in times.items() if scanner.manifest.get(path) == delta[path]}
            set_times(self._root, same)
            self.tracker.applied("between", index, {path: delta[path] for path in same}, same)

    def reach(self, recorded_index: int, index: int) -> None:
        """Make the file changes that an ancestor's plan made before its step `recorded_index`."""
        while self._inherited and self._inherited[0].step <= recorded_index:
            self._apply("before", index, read_delta(self._blobs, self._inherited.pop(0).ref))

    def catch_up(self, recorded_index: int, index: int) -> None:
        """Commands have run again. Make the files as they were before that step, touching only what differs."""
        self.tracker.checkpoint("after", index)
        while self._ahead and self._ahead[0].precedes(recorded_index):
            advance(self._then, read_delta(self._blobs, self._ahead.pop(0).ref))
        delta = self._way_back()
        if not all(map(is_git_index, delta)):
            self._apply("after", index, delta)

    def _way_back(self) -> Delta:
        """What would make the files as the recording had them at this point."""
        now, delta = self.tracker.scanner.manifest, Delta()
        for path in (self._then.keys() | now.keys()) - self._replaced:
            old, new = self._then.get(path), now.get(path)
            # What was not kept whole cannot be put back.
            if old != new and not any(entry and entry[0] in "ur" for entry in (old, new)):
                delta[path] = old
        kept = [path for path, entry in now.items() if path in self._replaced or entry[0] in "ur"]
        for folder in {str(parent) for path in kept for parent in Path(path).parents}:
            if delta.get(folder, ()) is None:
                del delta[folder]
        return delta

    def change(self, path: str, content: str | bytes | None, index: int) -> None:
        delta: Delta = {path: None}
        if content is not None:
            data = content.encode() if isinstance(content, str) else content
            was = self.tracker.scanner.manifest.get(path)
            masked = self.tracker.scanner.redactor.file(data)
            delta[path] = (
                "f" if masked is data else "r",
                was[1] if was and was[0] in "fr" else 0o644,
                self._blobs.put(masked),
            )
        self._replaced.add(path)
        if path in self.tracker.scanner.lent:
            apply_delta(self._root, {path: None}, self._blobs)
        self._apply("before", index, delta)
        if content is not None and masked is not data:
            (self._root / path).write_bytes(data)

    def leave_alone(self, path: str) -> None:
        """It is the fork's own, whatever the recording has there."""
        self._replaced.add(path)

    def take_in(self, path: str, content: bytes, mode: int) -> None:
        """Put a file into the workspace as if it had been there from the start."""
        self._apply("opened", 0, {path: ("f", mode, self._blobs.put(self.tracker.scanner.redactor.file(content)))})
        (self._root / path).write_bytes(content)

    def _apply(self, when: str, index: int, delta: Delta, times: Times | None = None) -> None:
        apply_delta(self._root, {p: e for p, e in delta.items() if p not in self._mounted}, self._blobs)
        for path, entry in delta.items():
            if (
                entry
                and entry[0] == "u"
                and os.path.lexists(self._later / path)
                and not os.path.lexists(self._root / path)
            ):
                shutil.move(self._later / path, self._root / path)
        times = {path: time for path, time in (times or {}).items() if path in delta}
        set_times(self._root, times)
        self.tracker.applied(when, index, delta, times)

    def differs_from(self, run: Run, step: Step) -> bool:
        """Whether the workspace is other than it was when `run` made this step."""
        then = entries_before(run, step.index)
        now = self.tracker.scanner.manifest
        for path in then.keys() | now.keys():
            old, new = then.get(path), now.get(path)
            captured = any(entry and entry[0] != "u" for entry in (old, new))
            if old != new and captured and not is_git_index(path):
                return True
        return False
