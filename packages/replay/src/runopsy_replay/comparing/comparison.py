"""Two runs, step beside step."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runopsy_adapter import wire
from runopsy_core.files.databases import SIDE_FILES
from runopsy_core.files.exclusions import is_of_git
from runopsy_core.files.restore import entries_before, has_checkpoint
from runopsy_core.files.snapshots import FileEntry
from runopsy_core.gc_pause import gc_paused
from runopsy_core.run.identity import canonical, first_difference
from runopsy_core.run.model import Step
from runopsy_core.run.secret_digests import NO_SECRET, first_changed
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, tag_of

_LONGEST_ALIGNMENT = 3000
"""Past this many unmatched steps, the rest are paired in order; a best alignment would take minutes."""


@dataclass(slots=True)
class StepDiff:
    index: int
    """In the right run; for a removed step, in the left."""
    name: str
    kind: str
    change: str
    """`same`, `changed`, `added` or `removed`."""
    left: int | None
    right: int | None
    field: str | None = None
    detail: str | None = None


@dataclass(repr=False)
class Comparison:
    left: Run
    right: Run
    steps: list[StepDiff]
    files: dict[str, str] = field(default_factory=dict)
    """Each path that ended differently -> `added`, `removed` or `changed`."""

    @property
    def first_difference(self) -> int | None:
        """The index of the first step that differs, or None."""
        return next((step.index for step in self.steps if step.change != "same"), None)

    @property
    def output_changed(self) -> bool:
        return self.left.digest(self.left.output_tree) != self.left.digest(self.right.output_tree)


def compare(left: Run, right: Run) -> Comparison:
    rows = []
    for old, new in aligned(left, right):
        step = new or old
        assert step is not None
        row = StepDiff(
            step.index,
            step.name,
            step.kind,
            "added" if old is None else "removed",
            old.index if old else None,
            new.index if new else None,
        )
        if old and new:
            reused = (
                new.source == "reused"
                and left.root_of(old) == right.root_of(new)
                and not (old.facts.get("given") or new.facts.get("given"))
            )
            row.field, row.detail = (None, None) if reused else _difference(left, old, new)
            row.change = "changed" if row.field else "same"
        rows.append(row)
    return Comparison(left, right, rows, _files(left, right))


def aligned(left: Run, right: Run) -> list[tuple[Step | None, Step | None]]:
    partners: dict[int, Step] = {}
    if right.parent == left.id:
        partners = {
            new.index: left.by_index[new.counterpart] for new in right.steps if new.counterpart in left.by_index
        }
    taken = set(partners.values())
    olds, news = ([s for s in left.steps if s not in taken], [s for s in right.steps if s.index not in partners])
    keys = [[(step.kind, "" if step.kind == "model" else step.name) for step in steps] for steps in (olds, news)]
    shared = next((i for i, (a, b) in enumerate(zip(*keys, strict=False)) if a != b), min(map(len, keys)))
    pairs = [(i, i) for i in range(shared)]
    if max(map(len, keys)) - shared > _LONGEST_ALIGNMENT:
        pairs += [(i, i) for i in range(shared, min(map(len, keys))) if keys[0][i] == keys[1][i]]
    else:
        blocks = difflib.SequenceMatcher(None, keys[0][shared:], keys[1][shared:], autojunk=False).get_matching_blocks()
        pairs += [(shared + a + k, shared + b + k) for a, b, size in blocks for k in range(size)]
    partners |= {news[b].index: olds[a] for a, b in pairs}
    taken = set(partners.values())
    removed = [step for step in reversed(left.steps) if step not in taken]
    rows: list[tuple[Step | None, Step | None]] = []
    for new in right.steps:
        old = partners.get(new.index)
        while old and removed and removed[-1].index < old.index:
            rows.append((removed.pop(), None))
        rows.append((old, new))
    return rows + [(step, None) for step in reversed(removed)]


def comparable_result(step: Step) -> Tree:
    """A result without what differs every time: response headers, ids and timing."""
    result = step.result_tree
    if step.kind == "model" and (reply := wire.read_reply(step.about, result)).has_content:
        return {
            "text": reply.text,
            "tool_calls": [{"name": c.name, "arguments": c.arguments} for c in reply.tool_calls],
        }
    if step.kind in ("http", "model") and wire.is_stored_response(result):
        return {key: result[key] for key in ("status", "json", "text", "bytes") if key in result}
    return result


def _difference(left: Run, old: Step, new: Step) -> tuple[str | None, str | None]:
    sides: list[tuple[str, Any, Any]] = [
        ("args", old.args_tree, new.args_tree),
        ("result", old.result_tree, new.result_tree),
    ]
    if "hash" in (tag_of(sides[0][1]), tag_of(sides[0][2])):
        name = next((name for name, a, b in sides if left.digest(a) != left.digest(b)), None)
        return name, name and f"{name}: the digests differ"
    found = first_difference(canonical(old.kind, old.args_tree), canonical(new.kind, new.args_tree), "args")
    if found is None and old.status != new.status:
        return "status", f"status: {old.status} -> {new.status}"
    found = found or first_difference(comparable_result(old), comparable_result(new), "result")
    return (found.field, str(found)) if found else _changed_secret(old, new)


def _changed_secret(old: Step, new: Step) -> tuple[str | None, str | None]:
    # A reused step made no call, so a placeholder in it was never sent anywhere.
    before, after = (
        [secret for secret in step.facts.get("digests", ()) if step.source != "reused" or secret["digest"] != NO_SECRET]
        for step in (old, new)
    )
    changed = first_changed(before, after)
    return (changed[0], ": ".join(changed)) if changed else (None, None)


@gc_paused()
def _files(left: Run, right: Run) -> dict[str, str]:
    if not (has_checkpoint(left) and has_checkpoint(right)):
        return {}
    return differing_files(entries_before(left), entries_before(right))


def differing_files(before: Mapping[str, FileEntry | None], after: Mapping[str, FileEntry | None]) -> dict[str, str]:
    files = {}
    for path in sorted({path for path, _ in before.items() ^ after.items()}):
        old, new = before.get(path), after.get(path)
        kinds = {entry[0] for entry in (old, new) if entry}
        is_file = "u" not in kinds and bool(kinds - {"d"})
        is_side_file = path.endswith(SIDE_FILES) and path.rpartition("-")[0] in before  # SQLite's come and go.
        if old != new and is_file and not is_side_file and not is_of_git(path):
            files[path] = "added" if not old or old[0] == "d" else "removed" if not new or new[0] == "d" else "changed"
    return files
