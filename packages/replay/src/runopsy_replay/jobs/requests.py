"""A request for a plan, as the app and the MCP server receive it. Each knows the command that asks the same."""

import json
import threading
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveInt

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Run, Store
from runopsy_replay.experiments.proposal import propose_blame, propose_experiment
from runopsy_replay.jobs import shelf
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.proposing import Asked, make_spec, propose
from runopsy_replay.planning import changes
from runopsy_replay.planning.plan import Plan
from runopsy_replay.views.command_lines import command, flags

planning = threading.Lock()
"""Planning pauses the process's garbage collector, so one thread does it at a time."""


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid")

    run: str
    stub: dict[str, Any] = {}
    confine: list[str] = []
    isolation: Literal["sandbox", "guard"] | None = None
    check: str | None = None
    max_tokens: PositiveInt | None = None

    def _shared_flags(self) -> list[str]:
        stubs = [f"{name}={_json(value)}" for name, value in self.stub.items()]
        return flags(
            stub=stubs, confine=self.confine, isolation=self.isolation, check=self.check, max_tokens=self.max_tokens
        )


class ForkRequest(_Request):
    """With `samples`, an experiment. The fields are the flags of `runopsy plan`."""

    at: int | str
    result: Any = None
    """Counts whenever it is given, since null is a result too."""
    result_from: str | None = None
    merge: dict[str, Any] | None = None
    error: str | None = None
    args: dict[str, Any] | None = None
    model: str | None = None
    system: str | None = None
    system_append: str | None = None
    system_replace: tuple[str, str] | None = None
    message: str | None = None
    code: bool = False
    agent: str | None = None
    follow_thread: bool = False
    allow: list[str] = []
    repeat: list[int | str] = []
    allow_host: list[str] = []
    allow_path: list[str] = []
    on_hold: Literal["stop", "stub"] | None = None
    samples: PositiveInt | None = None

    def _changes(self, source: Run) -> Iterable[changes.Change]:
        if "result" in self.model_fields_set:
            yield changes.Result(self.result)
        if self.result_from is not None:
            name, _, step = self.result_from.partition(":")
            yield changes.borrowed(source.store.load(name).find(step))
        if self.merge is not None:
            yield changes.Result(merge=self.merge)
        if self.args is not None:
            yield changes.Args(**self.args)
        if self.error is not None:
            yield changes.Error(self.error)
        if self.model is not None:
            yield changes.Model(self.model)
        if self.system is not None:
            yield changes.System(self.system)
        if self.system_replace is not None:
            yield changes.System(replace=self.system_replace)
        if self.system_append is not None:
            yield changes.System(append=self.system_append)
        if self.message is not None:
            yield changes.Message(self.message)
        if self.code:
            yield changes.Code()

    def propose(self, project: Project) -> Plan:
        if not self.samples and (self.check or self.max_tokens):
            raise RunopsyError("A check and a ceiling of tokens belong to an experiment; give a number of samples.")
        source = project.store.load(self.run)
        asked = Asked(
            agent=self.agent,
            follow_thread=self.follow_thread,
            allow=self.allow,
            confine=self.confine,
            stub=self.stub,
            repeat=self.repeat,
            on_hold=self.on_hold or ("stub" if self.samples else "stop"),
            allow_host=self.allow_host,
            allow_path=self.allow_path,
            isolation=self.isolation,
        )
        with planning:
            spec = make_spec(project, source, self.at, list(self._changes(source)), asked)
            if self.samples:
                plan: Plan = propose_experiment(project, source, spec, self.samples, self.check, self.max_tokens, False)
            else:
                plan = propose(project, source, spec)
        return shelf.keep_plan(project.store, plan)

    def command(self, store: Store) -> str:
        as_json = {"result": _json(self.result) if "result" in self.model_fields_set else None}
        as_json |= {
            name: _json(value) if value else None for name, value in (("args", self.args), ("merge", self.merge))
        }
        rest = self.model_dump(exclude={*_Request.model_fields, *as_json, "at", "system_replace"})
        words = [*flags(at=self.at, **as_json, **rest), *self._shared_flags()]
        words += ["--system-replace", *self.system_replace] if self.system_replace else []
        return command(store, "plan", self.run, *words, "-o", "plan.json")


class BlameRequest(_Request):
    good: str | None = None
    max_forks: PositiveInt | None = None

    def propose(self, project: Project) -> Plan:
        source, good = project.store.load(self.run), project.store.load(self.good) if self.good else None
        asked = Asked(confine=self.confine, stub=self.stub, isolation=self.isolation)
        with planning:
            plan = propose_blame(project, source, self.check, good, self.max_forks, self.max_tokens, asked)
        return shelf.keep_plan(project.store, plan)

    def command(self, store: Store) -> str:
        words = [*flags(good=self.good, max_forks=self.max_forks), *self._shared_flags()]
        return command(store, "blame", self.run, *words)
