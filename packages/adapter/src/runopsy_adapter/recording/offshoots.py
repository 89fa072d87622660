"""The runs that branch off a recorded command: one for each request that it serves, and one for each job."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

from runopsy_adapter import calls, usercode
from runopsy_adapter.frameworks import named_functions
from runopsy_adapter.frameworks.redirecting import redirect
from runopsy_adapter.frameworks.sources import job_names, todays_sources
from runopsy_adapter.recording import agents, launches
from runopsy_adapter.recording.launches import Attachment
from runopsy_adapter.recording.session import Session, warn_unrecorded
from runopsy_core.run.records import Entry
from runopsy_core.secrets.channel import reporter
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.settings import Settings
from runopsy_core.store.layout import Layout


class _Folder(NamedTuple):
    root: str


class Offshoots:
    """Each has the store, the workspace and the options that `record` was given."""

    def __init__(self, order: Attachment, settings: Settings) -> None:
        self.order, self.settings, self.store = order, settings, Layout(order["store"])
        self.hashes_only, self.tool_sources = order["hashes_only"], todays_sources(settings)
        self.workspace = _Folder(order["workspace"]) if order["workspace"] else None
        self.report_learned = reporter(order["learned"])
        self._folder: Path = self.store.run_folder(order["run"])

    def redactor(self) -> Redactor:
        """One for each run, so that a server does not gather its users' secrets."""
        redactor = self.settings.redactor()
        redactor.on_learn = self.report_learned
        return redactor

    def begin(self, title: str, entry: Entry, redactor: Redactor) -> Session:
        session = Session(
            "agent",
            title,
            entry,
            store=self.store,
            settings=self.settings,
            workspace=self.order["workspace"],
            checkpoints="steps" if self.order["every_step"] else "start",
            hashes_only=self.hashes_only,
            redactor=redactor,
            is_one_of_many=True,
        )
        session.writer.tag(self.order["tags"])
        return session

    def count(self, session: Session) -> None:
        launches.note_offshoot(self._folder, session.writer.id)

    def watch_for_jobs(self) -> None:
        named_functions.watch_for(job_names(self.settings), self._make_a_job)
        if job_names(self.settings):
            launches.on_model_call.append(self._report_wrong_names)

    def _report_wrong_names(self) -> None:
        launches.on_model_call.clear()
        for name in job_names(self.settings):
            if problem := named_functions.problem_with(name):
                print(f"runopsy: {name} in [agents] functions made no run: {problem}", file=sys.stderr)

    def _make_a_job(self, function: FunctionType, named: object) -> None:
        options = agents.Options(job=_Job(self, named))
        redirect(function, lambda body: agents.wrap(body, options))


class _Job(NamedTuple):
    offshoots: Offshoots
    named: object
    """What the module holds under the function's name, such as a queue's task."""

    def watch_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Session | None:
        context = calls.current()
        if context and context.handler:
            if not (context.handler.leaves_room_for_a_job or agents.is_left_behind(context.handler)):
                return None
            context.handler.gap(f"{function.__qualname__} was recorded as a run of its own", cause="lost_calls")
        try:
            with calls.unrecorded():
                usercode.agent_packages.update({function.__module__.partition(".")[0]} - {"__main__"})
                # Celery's `bind=True` passes the task itself, which a replay has too.
                is_bound = bool(args) and hasattr(type(args[0]), "apply_async") and args[0] == self.named
                entry = agents.function_entry(function, args[is_bound:], kwargs)
                entry["parameters"] = agents.positional_names(function)[is_bound : len(args)]
                entry["job"] = "bound" if is_bound else "plain"
                session = self.offshoots.begin(function.__qualname__, entry, self.offshoots.redactor())
                self.offshoots.count(session)
        except Exception as error:
            warn_unrecorded(error)
            return None
        return session
