"""The same executor, with its forks on a Dask cluster."""

import contextlib
import functools
import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, TypeVar

from distributed import Queue, get_worker

from runopsy_adapter import calls
from runopsy_core import disk
from runopsy_core.errors import RunopsyError, needs_extra
from runopsy_core.store.runs import Run, Store
from runopsy_replay.bundles.building import from_run
from runopsy_replay.bundles.bundle import Bundle, BundledRun
from runopsy_replay.bundles.checkout import find_root
from runopsy_replay.bundles.importing import import_bundle
from runopsy_replay.forks.owner.fork import RunOptions, start_cold
from runopsy_replay.isolation.survey import live_function
from runopsy_replay.routing.spec import ReplaySpec
from runopsy_replay.workers.parcels import CodeParcel, Finished, ForkTask, pack_folder, unpack_folder
from runopsy_replay.workers.pool import ClusterLost, InDoubt, Workers

try:
    import distributed
    from distributed.comm.addressing import get_address_host_port, resolve_address
    from distributed.comm.core import CommClosedError

    import runopsy_replay.workers.cluster as remote
except ImportError:
    raise RunopsyError(needs_extra("--scheduler", "dask")) from None

R = TypeVar("R")
_PATIENCE = 20
LOST = "The cluster lost a fork that was allowed a real effect, so it is in doubt; check whether it acted."

_lock = threading.Lock()
_sessions: dict[str, tuple[Path, Workers]] = {}


def run_fork_task(task: ForkTask, code: CodeParcel) -> Finished:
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
        bundle.ancestors = [BundledRun(header=ancestor.header) for ancestor in bundle.ancestors]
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


def hold(code: CodeParcel) -> CodeParcel:
    """As a task's result, unlike scattered data, the code outlives the workers that have it."""
    return code


def forget(session: str) -> None:
    with _lock:
        found = _sessions.pop(session, None)
    if found:
        found[1].shutdown(cancel_futures=True)
        disk.remove_tree(found[0])


class ClusterWorkers(Workers):
    def __init__(self, address: str, jobs: int | None) -> None:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._address, self._session, self._lock = address, os.urandom(6).hex(), threading.Lock()
        self._code: dict[Path, Any] = {}
        self._waited_for: set[Any] = set()
        self._parcel = functools.lru_cache(16)(self._make_parcel)
        with calls.unrecorded():
            self._client = _connect(address)
            # Twice the cluster's width, so that no worker waits for a result to travel.
            super().__init__(jobs or 2 * sum(self._client.nthreads().values()))

    def run_fork(self, source: Run, spec: ReplaySpec, options: RunOptions) -> Run:
        if _needs_this_machine(source, spec, options):
            return super().run_fork(source, spec, options)
        with calls.unrecorded():
            with self._lock:
                bundle, root, code = self._parcel(source)
            task = ForkTask(self._session, bundle, spec, options)
            acts = spec.rules.allows_calls or bool(spec.rules.allow_hosts)
            try:
                if acts:
                    permit = distributed.Queue(client=self._client)  # type: ignore[no-untyped-call]
                    permit.put(1)  # type: ignore[no-untyped-call]
                    task.permit = permit.name
                finished = self._call(remote.run_fork_task, task, code)
            except (ClusterLost, _WorkersDied):
                if acts:
                    raise InDoubt(remote.LOST) from None
                raise
            fork = import_bundle(finished.fork, source.store, root, keep_ids=True)
            if finished.workspace is not None:
                unpack_folder(finished.workspace, source.store.workspace_folder(fork.id))
            return fork

    def _make_parcel(self, source: Run) -> tuple[Bundle, Path, Any]:
        first = source.lineage[-1]
        root = find_root(BundledRun({"workspace": first.header.workspace}, first.entry, notes=first.notes))
        if root not in self._code:
            self._code[root] = self._submit(remote.hold, CodeParcel.of(root, source.store))
        return from_run(source, verbatim=True), root, self._code[root]

    def run_task(self, function: Callable[..., R], *args: Any) -> R:
        with calls.unrecorded():
            return self._call(function, *args)

    def _submit(self, function: Callable[..., Any], *args: Any) -> Any:
        if self.stopping.is_set():
            raise CancelledError
        if self._client.status != "running":
            raise self._lost()
        return self._client.submit(function, *args, pure=False, retries=0)

    def _call(self, function: Callable[..., R], *args: Any) -> R:
        future = self._submit(function, *args)
        self._waited_for.add(future)
        try:
            if self.stopping.is_set():
                raise CancelledError
            # No timeout: it would cancel a transfer that Dask shares among all the threads that wait.
            return future.result()  # type: ignore[no-any-return]
        except distributed.KilledWorker:
            raise _WorkersDied("Every worker that took this on died; see the workers' logs.") from None
        except (CancelledError, CommClosedError):
            raise self._lost() from None
        finally:
            self._waited_for.discard(future)

    def _lost(self) -> ClusterLost:
        return ClusterLost(f"The Dask scheduler at {self._address} has gone; start it again.")

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if cancel_futures:
            self.stopping.set()
            for future in self._waited_for.copy() if self._client.status == "running" else ():
                with calls.unrecorded(), contextlib.suppress(OSError):
                    future.cancel()
        super().shutdown(wait, cancel_futures=cancel_futures)
        with calls.unrecorded():
            if self._client.status == "running":
                with contextlib.suppress(OSError):
                    self._client.run(remote.forget, self._session, on_error="ignore")
            self._client.close()


class _WorkersDied(RunopsyError):
    pass


def _needs_this_machine(source: Run, spec: ReplaySpec, options: RunOptions) -> bool:
    here = options.ask or options.echo or options.services or options.start is not start_cold
    return bool(here or spec.home or spec.entry or spec.rules.allow_paths or live_function(source))


def _connect(address: str) -> Any:
    try:
        # A client that is given a malformed address takes long to close.
        get_address_host_port(resolve_address(address))
        client = distributed.Client(address, timeout=_PATIENCE // 2, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError, TypeError):
        raise ClusterLost(
            f"No Dask scheduler answers at {address}; start one with `dask scheduler`, and give its tcp://HOST:PORT."
        ) from None
    try:
        client.wait_for_workers(1, timeout=_PATIENCE)
    except TimeoutError:
        client.close()  # type: ignore[no-untyped-call]
        raise ClusterLost(f"The cluster at {address} has no worker; start one with `dask worker {address}`.") from None
    return client
