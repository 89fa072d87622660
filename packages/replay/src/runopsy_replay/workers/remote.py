"""What runs on a Dask worker. Each client has a folder and a warm parent there until it leaves."""

import threading
from pathlib import Path

from distributed import Queue, get_worker

from runopsy_core import disk
from runopsy_core.store import Store
from runopsy_replay.bundles.building import from_run
from runopsy_replay.bundles.bundle import Recording
from runopsy_replay.bundles.importing import import_bundle
from runopsy_replay.workers.parcels import Code, Finished, ForkTask, pack_folder
from runopsy_replay.workers.pool import InDoubt, Workers

LOST = "The cluster lost a fork that was allowed a real effect, so it is in doubt; check whether it acted."

_lock = threading.Lock()
_sessions: dict[str, tuple[Path, Workers]] = {}


def run_fork_task(task: ForkTask, code: Code) -> Finished:
    with _lock:
        if task.session not in _sessions:
            _sessions[task.session] = Path(get_worker().local_directory, f"runopsy-{task.session}"), Workers(1)
        folder, workers = _sessions[task.session]
        home, store = folder / code.name / "checkout", Store(folder / code.name / "store")
        if not home.exists():
            code.unpack(home)
        source = import_bundle(task.source, store, home, keep_ids=True)
    if task.permit:
        _take(task.permit)
    fork = workers.run_fork(source, task.spec, task.options)
    try:
        bundle = from_run(fork, verbatim=True)
        # The client has the ancestors, and needs only their names.
        bundle.ancestors = [Recording(header=ancestor.header) for ancestor in bundle.ancestors]
        bundle.files = {digest: bundle.files[digest] for digest in bundle.named_files()}
        return Finished(bundle, pack_folder(fork.workspace) if fork.workspace else None)
    finally:
        disk.remove_tree(store.run_folder(fork.id))
        disk.remove_tree(store.workspace_folder(fork.id))


def _take(permit: str) -> None:
    """Dask runs a task again when its worker or its result is lost, whatever `retries` says."""
    try:
        Queue(permit).get(timeout=1)  # type: ignore[no-untyped-call]
    except TimeoutError:
        raise InDoubt(LOST) from None


def hold(code: Code) -> Code:
    """As a task's result, unlike scattered data, the code outlives the workers that have it."""
    return code


def forget(session: str) -> None:
    with _lock:
        found = _sessions.pop(session, None)
    if found:
        found[1].shutdown(cancel_futures=True)
        disk.remove_tree(found[0])
