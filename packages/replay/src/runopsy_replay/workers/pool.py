"""An executor whose jobs are threads of this process. Only their forks run elsewhere."""

import dataclasses
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from runopsy_adapter import calls
from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import Ended
from runopsy_core.store.runs import Run
from runopsy_replay.forks.owner.fork import RunOptions, run_fork, start_cold
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.forks.warm.parents import WarmParents
from runopsy_replay.routing.spec import ReplaySpec

T = TypeVar("T")
R = TypeVar("R")


class InDoubt(RunopsyError):
    """A fork that was allowed a real effect was lost. It may have acted, so it is not run again."""


class ClusterLost(RunopsyError):
    """No fault of the item in hand, and every other would meet it too."""


class Workers(ThreadPoolExecutor):
    def __init__(self, jobs: int) -> None:
        super().__init__(jobs, "runopsy-worker")
        self.jobs = jobs
        self.stopping = threading.Event()
        self._warm = WarmParents()

    def submit(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        # The caller may be recording its stages, whose order must not depend on which job ends first.
        with calls.unrecorded():
            return super().submit(function, *args, **kwargs)

    def completed(self, function: Callable[[T], R], items: Iterable[T]) -> Iterator[tuple[T, Future[R]]]:
        """Each item with the future of `function(item)`, as it ends. Only a few are taken ahead."""
        waiting, running = iter(items), dict[Future[R], T]()
        while True:
            for item in itertools.islice(waiting, 2 * self.jobs - len(running)):
                running[self.submit(function, item)] = item
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future

    def run_fork(self, source: Run, spec: ReplaySpec, options: RunOptions) -> Run:
        """As `fork.run_fork`. Any thread may call it."""
        if self.stopping.is_set():
            raise CancelledError
        start = self._warm.start if options.start is start_cold else options.start

        def stoppable(launch: Launch, options: RunOptions, should_stop: Callable[[], bool]) -> Ended:
            return start(launch, options, lambda: self.stopping.is_set() or should_stop())

        return run_fork(source, spec, dataclasses.replace(options, start=stoppable))

    def run_task(self, function: Callable[..., R], *args: Any) -> R:
        """Call an importable function where forks run. A cluster calls it again if it loses the worker."""
        return function(*args)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, the forks that are running are ended too."""
        if cancel_futures:
            self.stopping.set()
        super().shutdown(wait, cancel_futures=cancel_futures)
        self._warm.close()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.shutdown(cancel_futures=error is not None)
