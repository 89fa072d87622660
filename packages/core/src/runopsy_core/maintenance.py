"""Removing runs, and finding damage."""

import contextlib
import fcntl
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import orjson

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import scratch_of
from runopsy_core.files.shared_files import SharedFiles
from runopsy_core.files.snapshots import read_delta
from runopsy_core.files.working_trees import discard_spares
from runopsy_core.store.blobs import Blobs, content_digest
from runopsy_core.store.layout import FORMAT_VERSION, IGNORE_EVERYTHING, INDEX, LOANS, UNFINISHED_WORKSPACE, Layout
from runopsy_core.store.summaries import RunSummary
from runopsy_core.store.writer import JOURNAL

if TYPE_CHECKING:  # It brings pydantic, which removing runs does not need.
    from runopsy_core.store.runs import Store


class Removal(NamedTuple):
    runs: list[str]
    workspaces: list[str]
    freed: int
    """Bytes."""
    experiments: Sequence[str] = ()
    fixes: Sequence[str] = ()


def size_of(path: Path) -> int:
    total = 0
    for folder, _, names in os.walk(path):
        for name in names:
            try:
                found = os.lstat(os.path.join(folder, name))
            except FileNotFoundError:
                continue
            total += found.st_size // max(found.st_nlink, 1)  # Each name of a shared file counts for its part.
    return total


Forgetting = Callable[[Layout, list[str]], contextlib.AbstractContextManager[object]]
"""Takes runs' words out of the index, and keeps it shut while the runs are removed."""


@contextlib.contextmanager
def _dropping_the_index(store: Layout, runs: list[str]) -> Iterator[None]:
    yield
    disk.remove_tree(store.path / INDEX)


def remove_runs(
    store: Layout, names: Iterable[str], *, with_forks: bool = False, forgetting: Forgetting = _dropping_the_index
) -> Removal:
    chosen = {store.resolve(name) for name in names}
    with store.lock(exclusive=True):
        for summary in store.family(*chosen):
            if summary.parent in chosen and summary.id not in chosen:
                # A fork needs its ancestors: they say which effects have already happened.
                if not (with_forks or summary.kind in ("verify", "sample")):
                    raise RunopsyError(
                        f"Run {summary.id} is a fork of {summary.parent} and needs it; "
                        "remove that first, or add --with-forks."
                    )
                chosen.add(summary.id)
            if summary.id in chosen and summary.status == "running":
                raise RunopsyError(f"Run {summary.id} is still being recorded; wait for it, or stop it first.")
        unused = set().union(*(digests for _, digests in _objects_by_run(store, chosen)))
        staying = (run_id for run_id in store.ids() if run_id not in chosen)
        for _, digests in _objects_by_run(store, staying, once=True) if unused else ():
            if not (unused := unused - digests):
                break
        return _remove(store, sorted(chosen), [], unused, forgetting, dry_run=False)


def collect(
    store: Layout,
    *,
    older_than: float | None = None,
    max_bytes: int | None = None,
    dry_run: bool = False,
    forgetting: Forgetting = _dropping_the_index,
) -> Removal:
    """Remove what nothing needs; then runs and fixes past an age, and the oldest past a size."""
    if not (store.ids() or (store.path / "store.json").exists()):
        return Removal([], [], 0)
    with store.lock(exclusive=True):
        summaries = store.summaries()
        objects = dict(_objects_by_run(store, store.ids()))
        cutoff = None if older_than is None else time.time() - older_than
        stale = [s for s in summaries if s.status != "running" and (cutoff is None or s.started < cutoff)]
        kept = {path.name for path in store.path.glob("workspaces/*")}
        workspaces = [s.id for s in stale if s.id in kept]
        remaining = 0
        if max_bytes is not None:
            spare = _remove(store, [], workspaces, _unused(store, objects, []), forgetting, dry_run=True).freed
            remaining = size_of(store.path) - spare - size_of(store.path / INDEX)  # No run makes room for a cache.
        users: dict[str, int] = {}
        for digest in (digest for digests in objects.values() for digest in digests):
            users[digest] = users.get(digest, 0) + 1
        chosen = []
        for summary, newest in _forks_first(summaries):
            too_old = cutoff is not None and newest < cutoff
            if too_old or (max_bytes is not None and remaining > max_bytes):
                chosen.append(summary.id)
                remaining -= size_of(store.run_folder(summary.id))
                for digest in objects.get(summary.id, ()):
                    users[digest] -= 1
                    if not users[digest] and (path := store.path / "objects" / digest).exists():
                        remaining -= path.stat().st_size
        fixes = []
        # A patch may be the only copy, so it goes only for a limit, and after the runs that could write it again.
        for written, folder in _fixes_without_runs(store, summaries, set(chosen)):
            if (cutoff is not None and written < cutoff) or (max_bytes is not None and remaining > max_bytes):
                fixes.append(folder.name)
                remaining -= size_of(folder)
        for summary in summaries if not dry_run else ():
            for folder in scratch_of(summary.id) if summary.status == "interrupted" else ():
                disk.remove_tree(folder)  # Left by a fork whose parent was killed.
            if summary.status == "interrupted":
                disk.remove_tree(store.run_folder(summary.id) / UNFINISHED_WORKSPACE)
        removal = _remove(
            store, chosen, workspaces, _unused(store, objects, chosen), forgetting, fixes, dry_run=dry_run
        )
        if max_bytes is not None and not dry_run and size_of(store.path) > max_bytes:
            disk.remove_tree(store.path / INDEX)
        return removal


def _named_by_us(parent: Path, digits: int) -> list[Path]:
    """Any other folder there is the user's, made with `--out` or by hand."""
    named = (path for path in sorted(parent.glob("*")) if re.fullmatch(f"[0-9a-f]{{{digits}}}", path.name))
    return [path for path in named if path.is_dir() and not path.is_symlink()]


def _fixes_without_runs(store: Layout, summaries: list[RunSummary], going: set[str]) -> list[tuple[float, Path]]:
    """Each with the time of its last change, oldest first. One is named by a run's id, or by its job's key."""
    staying = [summary for summary in summaries if summary.id not in going]
    named = {summary.id for summary in staying}
    named |= {key for summary in staying if (key := summary.job)}
    folders = (folder for folder in _named_by_us(store.path / "fixes", 12) if folder.name not in named)
    return sorted((max(path.lstat().st_mtime for path in (folder, *folder.rglob("*"))), folder) for folder in folders)


def _cannot_resume(folder: Path, store: Layout, going: set[str]) -> bool:
    """Whether an experiment is idle, and finished, never begun, or without its run. What cannot be read stays."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(BlockingIOError, RunopsyError, ValueError, KeyError, TypeError):
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if not (folder / "plan").exists():
                return True
            state = orjson.loads(disk.read_sealed(folder / "plan"))
            if state["version"] == FORMAT_VERSION:
                return state.get("finished") or state["run"] in going or not store.run_folder(state["run"]).exists()
        return False
    finally:
        os.close(descriptor)


def _forks_first(summaries: list[RunSummary]) -> list[tuple[RunSummary, float]]:
    """Removable runs, oldest first, each as young as its youngest descendant and placed after it."""
    newest = {s.id: float("inf") if s.status == "running" else s.started for s in summaries}
    for summary in summaries:
        if summary.parent in newest:
            newest[summary.parent] = max(newest[summary.parent], newest[summary.id])
    ordered = sorted(summaries, key=lambda summary: (newest[summary.id], -summary.started))
    return [(summary, newest[summary.id]) for summary in ordered if newest[summary.id] != float("inf")]


def _objects_by_run(store: Layout, ids: Iterable[str], *, once: bool = False) -> Iterator[tuple[str, set[str]]]:
    """The shared objects that each run needs; with `once`, not those of a manifest that an earlier run had.

    Those of later checkpoints are in the run's own folder.
    """
    shared, runs = Blobs(store.path / "objects"), f"{store.path}/runs"
    contents: dict[str, set[str]] = {}
    for run_id in ids:
        found: set[str] = set()
        for ref in _manifests_in(f"{runs}/{run_id}/{JOURNAL}"):
            if (is_new := ref not in contents) and shared.find(ref):
                entries = read_delta(shared, ref).values()
                contents[ref] = {ref} | {entry[2] for entry in entries if entry and entry[0] in "fr"}
            if ref in contents and (is_new or not once):
                found = found | contents[ref] if found else contents[ref]
        if found:
            yield run_id, found


def _manifests_in(journal: str) -> list[str]:
    try:
        with open(journal, "rb") as file:
            lines = [line for line in file if line.startswith((b'{"t":"files"', b'{"t":"state"'))]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [ref.decode() for line in lines for ref in re.findall(rb'"ref":"(\w+)"', line)]


def _unused(store: Layout, objects: dict[str, set[str]], going: list[str]) -> set[str]:
    gone = set(going)
    distinct = {id(digests): digests for run_id, digests in objects.items() if run_id not in gone}
    return {path.name for path in store.path.glob("objects/*")}.difference(*distinct.values())


def _remove(
    store: Layout,
    runs: list[str],
    workspaces: list[str],
    objects: set[str],
    forgetting: Forgetting,
    fixes: Sequence[str] = (),
    *,
    dry_run: bool,
) -> Removal:
    going = set(runs)
    unused = [path for digest in objects if digest.isalnum() and (path := store.path / "objects" / digest).exists()]
    unused += (store.path / "objects").glob("*.tmp")
    folders = [store.run_folder(run_id) for run_id in runs]
    folders += [store.workspace_folder(run_id) for run_id in going | set(workspaces)]
    experiments = [path for path in _named_by_us(store.path / "experiments", 32) if _cannot_resume(path, store, going)]
    folders += [*experiments, *(store.path / "fixes" / name for name in fixes)]
    if unused:
        folders.insert(0, store.path / "cache")  # It vouches for objects being present.
    shared = SharedFiles(store)
    if set(store.path.glob("workspaces/*")) <= set(folders):
        folders.append(shared.folder)
    freed = sum(map(size_of, folders)) + sum(path.stat().st_size for path in unused)
    if not dry_run:
        with forgetting(store, runs) if runs else contextlib.nullcontext():
            for folder in folders:
                disk.remove_tree(folder)
        if runs:
            store.roll()  # An id may come back, as an imported run's does.
        for path in unused:
            path.unlink()
        shared.remove_unused()
        discard_spares(store)
    return Removal(runs, workspaces, freed, [path.name for path in experiments], fixes)


def find_damage(store: "Store") -> Iterator[str]:
    """Everything in the store that is not as it was written. Of a fork's workspace, only the shared files are known."""
    try:
        ids = store.ids()
    except RunopsyError as error:
        yield str(error)
        return
    ignore = store.path / ".gitignore"
    if ignore.exists() and ignore.read_bytes() != IGNORE_EVERYTHING:
        yield f"{ignore} was changed; it should hold a single *."
    for pattern in ("objects/*", "runs/*/objects/*", f"runs/*/{LOANS}", "cache/*", "plans/*", "experiments/*/*"):
        for path in store.path.glob(pattern):
            try:
                content = b"" if path.suffix == ".tmp" else disk.read_sealed(path)
            except RunopsyError:
                yield f"{path} is damaged."
            else:
                if path.parent.name == "objects" and not path.suffix and content_digest(content) != path.name:
                    yield f"{path} does not hold what its name says."
    for path in SharedFiles(store).altered():
        yield f"{path}, which forks' workspaces share, was edited; `runopsy gc` removes it, and loses no run."
    for run_id in sorted(ids):
        try:
            yield from (f"Run {run_id}: {problem}." for problem in _run_damage(store, run_id))
        except RunopsyError as error:
            yield f"Run {run_id}: {error}"


def _run_damage(store: "Store", run_id: str) -> Iterator[str]:
    if not (store.run_folder(run_id) / JOURNAL).exists():
        return
    run = store.load(run_id)
    yield from (gap.why for gap in run.gaps if gap.damage)
    nodes = run.vault.nodes()
    if run.vault.damaged and not run.ending:
        yield "the vault is damaged"
    if run.status != "running" and not run.vault.damaged and not run.vault.torn:
        journal = (store.run_folder(run_id) / JOURNAL).read_bytes()
        if any(ref.decode() not in nodes for ref in re.findall(rb'\{"\$rr":"ref","v":"(\w+)"\}', journal)):
            yield "the vault lacks arguments or results that the journal names"
    for checkpoint in run.checkpoints:
        for path, entry in read_delta(run.blobs, checkpoint.ref).items():
            if entry and entry[0] in "fr" and not run.blobs.find(entry[2]):
                yield f"the checkpointed content of {path} is missing"
