"""The tools that plan, and the ones that run a plan which a person has approved."""

import json
import time
from collections.abc import Callable
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

import anyio
from mcp.server.mcpserver import Context, Elicit
from pydantic import Field

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.files.exclusions import is_credential_file
from runopsy_replay.comparing.comparison import compare
from runopsy_replay.experiments import shelf
from runopsy_replay.experiments.plans import SampledPlan
from runopsy_replay.experiments.requests import BlameRequest
from runopsy_replay.jobs.board import Board, Job
from runopsy_replay.jobs.waiting import shelve_plan
from runopsy_replay.mcp_server import answers
from runopsy_replay.mcp_server.answers import ToolAnswer
from runopsy_replay.mcp_server.consent import Allowance, Consent, left_to_a_person, question
from runopsy_replay.operations.approvals import spent_on
from runopsy_replay.operations.requests import Request
from runopsy_replay.planning.plan import Plan
from runopsy_replay.use_cases.forking import ForkRequest

PlanId = Annotated[str, Field(description="The `id` of a plan from plan_fork or plan_blame.")]
WaitSeconds = Annotated[float, Field(ge=0, le=3600, description="How long to wait for it to end.")]
F = TypeVar("F", bound=Callable[..., ToolAnswer])


def _takes(request: type[Request], **others: Any) -> Callable[[F], F]:
    """Gives a tool the fields of a request as its parameters, from which the SDK makes the schema.

    The SDK reads them from the server's wrapper, which has no `self`.
    """
    kinds = {}
    for name, option in request.options().items():
        field = request.model_fields[name]
        kind: Any = field.annotation
        if get_origin(kind) is list:
            kind = kind | get_args(kind)[0]
        said = Field(description=f"{option.help[0].upper()}{option.help[1:]}.")
        kinds[name] = Annotated[kind if field.is_required() or kind is Any else kind | None, said]
    required = {name for name, field in request.model_fields.items() if field.is_required()}
    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=Parameter.empty if name in required else None)
        for name, kind in sorted((kinds | others).items(), key=lambda item: item[0] not in required)
    ]

    def declare(tool: F) -> F:
        tool.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        tool.__annotations__ = kinds | others
        return tool

    return declare


class Forking:
    def __init__(self, board: Board, allowance: Allowance | None) -> None:
        self._board, self._allowance, self._store = board, allowance, board.project.store
        self._plans: dict[str, Plan] = {}

    @_takes(
        ForkRequest, result_json=Annotated[str, Field(description="The result as JSON text; the way to give null.")]
    )
    def plan_fork(self, /, result_json: str | None = None, **given: Any) -> ToolAnswer:
        """Plan a fork of a run at one step, with a change. Nothing runs. The plan says what the fork would do with
        each recorded step, and has caveats to read. With no change, the step just runs live again."""
        fields = {name: value for name, value in given.items() if value is not None}
        if result_json:
            try:
                fields["result"] = json.loads(result_json)
            except (ValueError, RecursionError) as fault:
                raise RunopsyError(f"result_json is not valid JSON ({fault}).") from None
        if isinstance(pair := fields.get("system_replace"), tuple | list) and pair and isinstance(pair[0], str):
            fields["system_replace"] = [pair]
        with ForkRequest.spelt_as_fields():
            request = ForkRequest.of(**fields)
        for source in request.file.values():
            self._check_source(source)
        if request.samples or len(set(request.model)) > 1:
            request.max_tokens = self._ceiling(request.max_tokens)
        return self._offer(request)

    @_takes(BlameRequest)
    def plan_blame(self, /, **given: Any) -> ToolAnswer:
        """Plan a search, by many forks, for the step that decided a failed run. Nothing runs. Without `check`, the
        agent's own success judges each fork."""
        with BlameRequest.spelt_as_fields():
            request = BlameRequest.of(**given | {"max_tokens": self._ceiling(given.get("max_tokens"))})
        return self._offer(request)

    def _check_source(self, source: str) -> None:
        """A plan shows a file's content, and the client may be barred from reading the file itself."""
        path = Path(source).resolve()
        if not path.is_relative_to(self._board.project.folder.resolve()) or is_credential_file(path.name):
            raise Refused(f"{source} is outside the project, or looks like a credential; name a file of the project.")

    def _ceiling(self, asked: int | None) -> int | None:
        return asked or (self._allowance and self._allowance.left) or None

    def _offer(self, request: ForkRequest | BlameRequest) -> ToolAnswer:
        plan = shelve_plan(self._board.project, request)
        self._plans[plan.id] = plan
        return {
            **answers.plan_answer(plan, self._store.load(plan.run)),
            "next": "Nothing has run. Pass this id to apply_plan.",
        }

    def _plan(self, name: str) -> Plan:
        if (plan := self._plans.get(name.strip().lower())) is None:
            raise RunopsyError(f"This server made no plan {answers.short(name)!r}; make one with plan_fork.")
        return plan

    def ask(self, name: str, context: Context) -> Elicit[Consent] | Consent:
        """The question for the person, unless they have answered it in advance."""
        plan = self._plan(name)
        self._board.check(plan)
        if self._allowance:
            return Consent(approve=True)  # Within the allowance, which `start` checks.
        asking = context.client_capabilities.elicitation if context.client_capabilities else None
        if asking is None or (asking.form is None and asking.url is not None):
            raise left_to_a_person(self._store, plan, "A plan needs a person's approval, and this client cannot ask.")
        return Elicit(question(self._store, plan), Consent)

    def start(self, name: str, approved: bool) -> None:
        if not approved:
            raise Refused("The person did not approve this plan, so nothing was run.")
        (self._allowance or self._board).apply(self._plan(name))

    def _job(self, name: str) -> Job:
        if (job := self._board.jobs.get(self._plan(name).id)) is None:
            raise RunopsyError("This server has not started that plan. If a person applied it, see list_runs.")
        return job

    async def wait_for_plan(self, plan: PlanId, context: Context, seconds: WaitSeconds = 45) -> ToolAnswer:
        """Wait for an applied plan that is still running, and give its outcome."""
        job, deadline, said = self._job(plan), time.monotonic() + seconds, 0.0
        while job.is_running and time.monotonic() < deadline:
            if job.standing.done > said:
                await context.report_progress(said := job.standing.done, job.standing.total, "forks done")
            await anyio.sleep(0.1)
        return await anyio.to_thread.run_sync(self._outcome, self._plan(plan), job)

    async def stop_plan(self, plan: PlanId, context: Context) -> ToolAnswer:
        """Stop an applied plan. An experiment keeps its finished forks, and goes on if it is applied again."""
        self._job(plan).stop()
        return await self.wait_for_plan(plan, context)

    def _outcome(self, plan: Plan, job: Job) -> ToolAnswer:
        standing = job.standing
        if standing.error:
            raise RunopsyError(standing.error)
        answer: ToolAnswer = {"plan": plan.id, "status": standing.state}
        if standing.state == "running":
            return {**answer, "forks_done": int(standing.done), "next": "Call wait_for_plan, or stop_plan."}
        if self._allowance:
            answer["approved_tokens_left"] = self._allowance.left
        if isinstance(plan, SampledPlan):
            report = shelf.read_report(self._store, plan.run, plan.id)
            return answer | (answers.report_answer(report) if report else {})
        if (fork_id := spent_on(self._store, plan.id)) is None:
            return answer
        fork = self._store.load(fork_id)
        answer |= {"run": fork.id, "parent": fork.parent, **answers.ending(fork)}
        answer["first_difference"] = compare(fork.lineage[1], fork).first_difference
        held = "To go on without performing the held call, plan a fork of this run at that step, with a result."
        return {**answer, "next": held if fork.status == "held" else "diff_runs compares it with its parent."}
