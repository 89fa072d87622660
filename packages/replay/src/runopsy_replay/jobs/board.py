"""Approved work, each piece in a process of its own. It goes on whoever is watching, and can be stopped."""

import os
import subprocess
import sys
import tempfile
import threading
import time
from typing import Self

from runopsy_core.errors import Refused
from runopsy_core.processes.running import start_process, stop_process
from runopsy_replay.experiments.plans import SampledPlan
from runopsy_replay.jobs.orders import JobOrder, JobState
from runopsy_replay.operations import approvals
from runopsy_replay.operations.project import Project
from runopsy_replay.planning.documents import to_document
from runopsy_replay.planning.plan import Plan

_OUTPUT_BYTES = 16 << 10
_SECONDS_TO_STOP = 20


def title_of(plan: Plan) -> str:
    runs = len(plan.parts) if isinstance(plan, SampledPlan) else 1
    return f"{plan.kind.capitalize()} of {plan.run[:8] if runs == 1 else f'{runs:,} runs'}"


class Job:
    def __init__(self, project: Project, order: JobOrder, title: str) -> None:
        self.title, self.began, self.standing = title, time.time(), JobState()
        self.run: str | None = (order.plan or {}).get("run")
        self.stopping = False
        self._redactor = project.settings.redactor()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115  It lasts as long as the job.
        with tempfile.TemporaryFile() as given:
            given.write(order.model_dump_json().encode())
            given.seek(0)
            # With -P, a module of the user's folder cannot stand in for one of ours.
            argv = [sys.executable, "-P", "-m", "runopsy_replay.jobs.worker"]
            self._process = start_process(
                argv, cwd=project.folder, stdin=given, stdout=subprocess.PIPE, stderr=self._output
            )
        threading.Thread(target=self._follow, daemon=True).start()

    def _follow(self) -> None:
        assert self._process.stdout is not None
        with self._process:
            for line in self._process.stdout:
                self.standing = JobState.model_validate_json(line)
        if self.is_running and self.stopping:
            self.standing = self.standing.model_copy(update={"state": "stopped"})
        elif self.is_running:
            said = f"Its process ended with code {self._process.returncode}; what it had recorded is kept."
            self.standing = self.standing.model_copy(update={"state": "failed", "error": said})

    @property
    def is_running(self) -> bool:
        return self.standing.state == "running"

    @property
    def output(self) -> str:
        """The end of what the program has printed."""
        descriptor = self._output.fileno()
        start = max(0, os.fstat(descriptor).st_size - 2 * _OUTPUT_BYTES)
        text = os.pread(descriptor, 2 * _OUTPUT_BYTES, start).decode(errors="replace")
        return self._redactor.text(text)[-_OUTPUT_BYTES:]  # Cut after redaction, so that no half of a secret is left.

    def stop(self) -> None:
        """As Ctrl-C does for a command: what is finished is kept. A second signal would cut that short."""
        if self.is_running and not self.stopping:
            self.stopping = True
            self._process.terminate()

    def wait_until_stopped(self) -> None:
        stop_process(self._process, _SECONDS_TO_STOP)


class Board:
    """The jobs of one server, by the id of their plan. Leaving its `with` block stops them."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.jobs: dict[str, Job] = {}
        self._lock = threading.Lock()

    def check(self, plan: Plan) -> None:
        """Refuse a plan that could not start, before anybody is asked to approve it."""
        self._check_free(plan.id)
        if not isinstance(plan, SampledPlan):  # An experiment that was stopped may go on.
            approvals.check_unused(self.project.store, plan.id)
        approvals.admit(to_document(plan), self.project.store, type(plan))

    def _check_free(self, name: str) -> None:
        job = self.jobs.get(name)
        if job and job.standing.state in ("running", "finished"):
            state = "is already in progress" if job.is_running else "was already applied"
            raise Refused(f"This plan {state}, and an approval is good once; make a new plan.")

    def apply(self, plan: Plan, max_tokens: int | None = None) -> Job:
        """Only for a plan that a person has approved."""
        self.check(plan)
        order = JobOrder(store=str(self.project.store.path), plan=to_document(plan), max_tokens=max_tokens)
        return self.start(plan.id, order, title_of(plan))

    def start(self, name: str, order: JobOrder, title: str) -> Job:
        with self._lock:
            self._check_free(name)
            self.jobs[name] = Job(self.project, order, title)
            return self.jobs[name]

    def running(self) -> dict[str, Job]:
        return {name: job for name, job in list(self.jobs.items()) if job.is_running}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        jobs = self.running().values()
        for job in jobs:
            job.stop()
        for job in jobs:
            job.wait_until_stopped()
