"""One request's life on GitHub. It is dispatched at most once, and its branch goes however it ends."""

import contextlib
import io
import json
import math
import signal
import threading
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import pyrage

from runopsy_adapter.wire.conversation import Json
from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.store.layout import FORMAT_VERSION, check_version
from runopsy_replay.cloud import workflow
from runopsy_replay.cloud.github import GitHub, Rejected, Unanswered
from runopsy_replay.cloud.repository import Repository
from runopsy_replay.cloud.requests import CloudRequest, JobOrder, JobResult, Requests
from runopsy_replay.cloud.snapshot import Snapshot

APPEARS_WITHIN = 600.0
APPEARS_WITHIN_IF_UNANSWERED = 60.0
LONGEST_QUEUE = 1800.0
LONGEST_PAUSE = 10.0
_LARGEST_RESULT = 1 << 30
_WORKFLOW = f"/actions/workflows/{workflow.FILE_NAME}"
_WORKFLOW_ADVICE = f"{workflow.PATH} must be pushed to the default branch, valid and enabled"
_NO_RESULT = {
    "cancelled": "it was cancelled, or ran past its --timeout",
    "timed_out": "it ran past its --timeout",
    "success": "results are kept for seven days only",
    "failure": "it failed before the replay, perhaps as the project's dependencies lack runopsy-replay[cloud]",
}

WorkflowRun = Json


class JobFailed(RunopsyError):
    exit_code = 1


class Interrupted(RunopsyError):
    exit_code = 130


def _polls(seconds: float) -> Iterator[None]:
    """At once, then more and more slowly, until the time is up."""
    deadline, pause = time.monotonic() + seconds, 0.25
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, LONGEST_PAUSE)
        yield


@contextlib.contextmanager
def _ending_as_ctrl_c() -> Iterator[None]:
    numbers = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    previous = {
        number: signal.signal(number, signal.default_int_handler)
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@dataclass
class Follower:
    request: CloudRequest
    requests: Requests
    repository: Repository
    github: GitHub
    say: Callable[[str], None]

    def _note(self, **fields: Any) -> None:
        self.request = self.request.model_copy(update=fields)
        self.requests.save(self.request)

    def find_run(self) -> WorkflowRun | None:
        if self.request.run:
            return self.github.get(f"/actions/runs/{self.request.run}")
        # Names are compared here, since a branch filter would miss the same id used with --ref.
        recent = time.strftime(">=%Y-%m-%d", time.gmtime(self.request.made - 7 * 86400))
        try:
            runs = self.github.listing(f"{_WORKFLOW}/runs", "workflow_runs", event="workflow_dispatch", created=recent)
            return next((run for run in runs if run["display_title"] == f"{workflow.NAME} {self.request.id}"), None)
        except Rejected as error:
            if error.status == 404:
                raise Rejected(f"GitHub does not know the workflow: {_WORKFLOW_ADVICE}.") from None
            raise

    def refresh(self) -> WorkflowRun | None:
        if run := self.find_run():
            state = run["conclusion"] if run["status"] == "completed" else run["status"]
            if (run["id"], state) != (self.request.run, self.request.state):
                self._note(run=run["id"], url=run["html_url"], state=state)
                self.say(f"Request {self.request.id}: {state}, {run['html_url']}")
        return run

    def launch(self, snapshot: Snapshot | None, order: JobOrder) -> None:
        """Push and dispatch a request that has just been claimed."""
        dispatching = False
        try:
            if snapshot:
                self._note(commit=snapshot.commit())
                self.repository.move_branch(self.request.branch, "", str(self.request.commit), snapshot.env)
            dispatching = True
            self._dispatch(order)
        except BaseException as error:
            if not dispatching or isinstance(error, Rejected):
                self._note(state="not_started")
            raise

    def _dispatch(self, order: JobOrder) -> None:
        request = self.request
        recipient = str(pyrage.x25519.Identity.from_str(request.identity).to_public())
        order = {**order, "version": FORMAT_VERSION, "recipient": recipient, "timeout": request.timeout}
        inputs = {"id": request.id, "request": json.dumps(order), "minutes": str(math.ceil(request.timeout / 60))}
        body, path = {"ref": request.branch, "inputs": inputs}, f"{_WORKFLOW}/dispatches"
        try:
            try:
                reply = self.github.call("POST", path, once=True, json={**body, "return_run_details": True})
            except Rejected as error:
                if error.status not in (400, 422) or "return_run_details" not in str(error):
                    raise
                reply = self.github.call("POST", path, once=True, json=body)  # An older Enterprise Server.
        except Unanswered as error:
            self._note(state="unanswered")
            self.say(f"{error} The run may have started, so it is looked for and not started again.")
            return
        self._note(state="dispatched")
        with contextlib.suppress(ValueError, KeyError, TypeError):  # A 204 has no body.
            self._note(run=int(reply.json()["workflow_run_id"]))

    def await_run(self, seconds: float | None = None) -> WorkflowRun:
        unanswered = self.request.state == "unanswered"
        limit = APPEARS_WITHIN_IF_UNANSWERED if unanswered else APPEARS_WITHIN
        for _ in _polls(limit if seconds is None else seconds):
            try:
                if run := self.refresh():
                    return run
            except Rejected as error:
                if error.status != 404:  # A run may be named a moment before it can be read.
                    raise
        self._note(state="no_run")
        if unanswered:
            raise JobFailed("GitHub did not answer the dispatch, and no run appeared; try again as a new request.")
        raise JobFailed(
            "No run appeared within ten minutes of the dispatch. Likely causes: Actions is switched off, out "
            "of minutes "
            f"or down; the workflow's run-name was edited; or the file is at fault ({_WORKFLOW_ADVICE})."
        )

    def await_end(self) -> WorkflowRun:
        run = self.await_run()
        for _ in _polls(self.request.timeout + LONGEST_QUEUE):
            if run["status"] == "completed":
                return run
            run = self.refresh() or run
        raise JobFailed(f"The job has not ended in time; check that a runner is free. {self.cancel()}")

    def fetch(self, run: WorkflowRun) -> JobResult:
        """The job's result; raises with the cause if it holds no report."""
        artifacts = self.github.listing(f"/actions/runs/{run['id']}/artifacts", "artifacts")
        artifact = next((artifact for artifact in artifacts if artifact["name"] == workflow.ARTIFACT), None)
        if artifact is None:
            if run.get("run_attempt", 1) > 1:
                raise Refused("The job was re-run on GitHub and refused: an approval is good once; start a new replay.")
            cause = _NO_RESULT.get(run["conclusion"], _NO_RESULT["failure"])
            raise JobFailed(f"The job has no result: {cause}; see {run['html_url']}.")
        result = self._open(self.github.call("GET", f"/actions/artifacts/{artifact['id']}/zip").content)
        if result["report"] is None:
            failure = {2: RunopsyError, 3: Refused}.get(result["exit_code"], JobFailed)
            raise failure(f"On GitHub Actions: {result['errors']}")
        return result

    def _open(self, archive: bytes) -> JobResult:
        try:
            with zipfile.ZipFile(io.BytesIO(archive)) as files, files.open("result.age") as file:
                sealed = file.read(_LARGEST_RESULT)
            result: Any = dict(
                json.loads(pyrage.decrypt(sealed, [pyrage.x25519.Identity.from_str(self.request.identity)]))
            )
        except (zipfile.BadZipFile, KeyError, ValueError, pyrage.DecryptError):
            raise RunopsyError("The result is damaged, over 1 GiB, or for another store's key; replay again.") from None
        check_version(result.get("version"), "The job's result")
        return cast(JobResult, result)

    def keep(self, replay: str) -> None:
        self._note(replay=replay)

    def cancel(self) -> str:
        """Stop the run if there is one, and say how that went."""
        if self.request.state == "not_started":
            return "No run was started."
        try:
            if (run := self.await_run(20))["status"] == "completed":
                return "The run had already ended."
            self.github.call("POST", f"/actions/runs/{run['id']}/cancel")
        except JobFailed:
            return "No run was found to cancel."
        except RunopsyError as error:
            if isinstance(error, Rejected) and error.status == 409:
                return "The run had already ended."
            raise RunopsyError(f"{error} The run may go on; try `runopsy cloud cancel {self.request.id}`.") from None
        self._note(state="cancelled")
        return "The run was cancelled."

    def remove_branch(self) -> bool:
        """Only while it still holds our snapshot: a branch that somebody has pushed to is theirs."""
        branch, commit = self.request.branch, self.request.commit
        ours = commit is not None and self.repository.temporary_branches().get(branch) == commit
        if ours:
            self.repository.move_branch(branch, str(commit), "")
        self._note(commit=None)
        return ours

    @contextlib.contextmanager
    def tidying(self, *, leave_running: bool = False) -> Iterator[None]:
        left = False
        try:
            with _ending_as_ctrl_c():
                yield
            left = leave_running
        except KeyboardInterrupt:
            raise Interrupted(f"Interrupted. {self.cancel()}") from None
        except (Rejected, Unanswered) as error:
            if self.request.state == "not_started":
                raise
            raise RunopsyError(
                f"{error} The run may go on: `runopsy cloud watch {self.request.id}` picks it up."
            ) from None
        finally:
            if not left:
                self._tidy()

    def _tidy(self) -> None:
        try:
            self.remove_branch()
        except RunopsyError as error:
            self.say(f"The branch {self.request.branch} may remain ({error}); `runopsy cloud cleanup` removes it.")
        else:
            if self.request.state == "not_started":
                self.requests.forget(self.request)
