"""The process that carries out one order, which it reads from its standard input.

Its standard output is for `JobState` alone. Whatever the agent prints goes to standard error.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Iterator
from typing import IO

from runopsy_core.errors import RunopsyError
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.jobs.orders import JobOrder, JobState, SuiteOrder
from runopsy_replay.opening import open_project
from runopsy_replay.operations.project import Project
from runopsy_replay.suites.history import Experiment
from runopsy_replay.suites.live_plan import ReplayPlan
from runopsy_replay.suites.replaying import ReplayJob, resumable
from runopsy_replay.suites.running import describe_failure
from runopsy_replay.text.progress import Advance
from runopsy_replay.use_cases.forking import Execution, execute_plan
from runopsy_replay.workers import open_workers


class _Worker:
    def __init__(self, order: JobOrder, channel: IO[str]) -> None:
        self._order, self._channel, self._standing = order, channel, JobState()

    def say(self, **news: object) -> None:
        self._standing = self._standing.model_copy(update=news)
        print(self._standing.model_dump_json(), file=self._channel, flush=True)

    @contextlib.contextmanager
    def _meter(self, label: str, total: float | None) -> Iterator[Advance]:
        self.say(total=total)
        yield lambda amount: self.say(done=self._standing.done + amount)

    def work(self) -> None:
        order, project = self._order, open_project(self._order.store)
        if order.suite:
            self._replay(project, order.suite)
        elif order.plan is None:
            raise RunopsyError("This order has neither a plan nor a suite.")
        else:
            around = Execution(fork=RunOptions(echo=sys.stderr), meter=self._meter, max_tokens=order.max_tokens)
            execute_plan(project, order.plan, around)

    def _replay(self, project: Project, suite: SuiteOrder) -> None:
        def note_kept(experiment: Experiment) -> None:
            self.say(replay=experiment.id)

        resumed = resumable(project, suite.resumed, None) if suite.resumed else None
        items = resumed.remaining if resumed else suite.items
        job = ReplayJob(project, items, suite.options, suite.dataset, resumed)
        if job.plan:
            job.plan = ReplayPlan.model_validate(self._order.plan)  # The one that the person read.
        with open_workers() as workers:
            self.say(replay=job.run(workers, self._meter, note_kept)["id"])


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    worker = _Worker(JobOrder.model_validate_json(sys.stdin.buffer.read()), channel)
    try:
        worker.work()
    except KeyboardInterrupt:
        worker.say(state="stopped")
    except (RunopsyError, OSError) as error:
        worker.say(state="failed", error=describe_failure(error))
    else:
        worker.say(state="finished")


if __name__ == "__main__":
    main()
