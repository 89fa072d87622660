"""What a finished fork changed, in words. It is read from the fork and its parent, so it needs no plan."""

from collections.abc import Iterator

from runopsy_core.files.snapshots import read_delta
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import tag_of
from runopsy_replay.planning.change_words import describe_change
from runopsy_replay.routing.spec import STANDING_CHANGES, ValueChange
from runopsy_replay.text.ranges import some


def _of_the_call(new: Step) -> Iterator[ValueChange]:
    if new.has_result and new.source == "changed" and new.facts.get("given"):
        yield ValueChange(kind="result" if new.status == "ok" else "error", value=new.result_tree)
    elif new.was_altered and new.kind != "model" and isinstance(args := new.args_tree, dict) and not tag_of(args):
        yield ValueChange(kind="args", value=args)


def _standing(fork: Run) -> Iterator[ValueChange]:
    noted, inherited = fork.notes.get("standing", []), fork.lineage[1].notes.get("standing", [])
    own = [it[:2] for it in noted if it not in inherited]
    return (ValueChange(kind=kind, value=value) for kind, value in own if kind in STANDING_CHANGES)


def changes_made(fork: Run) -> list[str]:
    if fork.parent is None or (old := fork.lineage[1].by_index.get(fork.header.at or 0)) is None:
        return []
    new = next((it for it in fork.steps if it.counterpart == old.index), None)
    kinds = getattr(fork.header, "changes", [])
    changes = [*(_of_the_call(new) if new else ()), *_standing(fork)]
    said = [describe_change(fork.lineage[1], old, change) for change in changes]
    for point in fork.checkpoints:
        if point.when == "before" and "file" in kinds:
            said.append(f"file  {some(list(read_delta(fork.blobs, point.ref)))}")
    if "code" in kinds:
        said.append("today's code")
    if old.status == "held" and new and new.source == "live" and new.has_result:
        said.append("performed once, for real")
    said += [f"allows {name}" for name in fork.notes.get("rules", {}).get("allow", ())]
    return said or ["run again" if kind == "resample" else kind.replace("_", " ") for kind in kinds]
