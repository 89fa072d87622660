"""The tools that plan, and the ones that run a plan which a person has approved."""

import json
import time
from typing import Annotated, Any, Literal

import anyio
from mcp.server.mcpserver import Context, Elicit
from pydantic import Field

from runopsy_core.errors import Refused, RunopsyError
from runopsy_replay.comparing.comparison import compare
from runopsy_replay.experiments.plans import SampledPlan
from runopsy_replay.jobs import shelf
from runopsy_replay.jobs.board import Board, Job
from runopsy_replay.jobs.requests import BlameRequest, ForkRequest
from runopsy_replay.mcp_server import answers
from runopsy_replay.mcp_server.answers import ToolAnswer
from runopsy_replay.mcp_server.consent import Allowance, Consent, left_to_a_person, question
from runopsy_replay.mcp_server.reading import RunName, StepName
from runopsy_replay.operations.approvals import spent_on
from runopsy_replay.planning.plan import Plan

PlanId = Annotated[str, Field(description="The `id` of a plan from plan_fork or plan_blame.")]
WaitSeconds = Annotated[float, Field(ge=0, le=3600, description="How long to wait for it to end.")]
Check = Annotated[str | None, Field(description="A shell command that judges each fork; exit 0 passes.")]
Stubs = Annotated[dict[str, Any] | None, Field(description="By tool, a result to give in place of performing it.")]


class Forking:
    def __init__(self, board: Board, allowance: Allowance | None) -> None:
        self._board, self._allowance, self._store = board, allowance, board.project.store
        self._plans: dict[str, Plan] = {}

    def plan_fork(
        self,
        run: RunName,
        at: StepName,
        result: Annotated[Any, Field(description="The step returns this, and is not performed.")] = None,
        result_json: Annotated[str, Field(description="The result as JSON text; the way to give null.")] = "",
        result_from: Annotated[str | None, Field(description="RUN:STEP, whose result the step returns.")] = None,
        merge: Annotated[dict[str, Any] | None, Field(description="Keys to change in its result.")] = None,
        error: Annotated[str | None, Field(description="The step raises this, as in 'TimeoutError: slow'.")] = None,
        args: Annotated[dict[str, Any] | None, Field(description="Arguments to replace, by name.")] = None,
        model: Annotated[str | None, Field(description="The model from the step on.")] = None,
        system: Annotated[str | None, Field(description="The system prompt from the step on.")] = None,
        system_append: Annotated[str | None, Field(description="Text to add to the system prompt.")] = None,
        system_replace: Annotated[list[str] | None, Field(description="[OLD, NEW], in the system prompt.")] = None,
        message: Annotated[str | None, Field(description="The user's latest message before the step.")] = None,
        code: Annotated[bool, Field(description="Run today's code, as after an edit, not the recorded.")] = False,
        agent: Annotated[str | None, Field(description="MODULE:FUNCTION that continues an imported run.")] = None,
        follow_thread: Annotated[bool, Field(description="Go on through the later turns of its thread.")] = False,
        stub: Stubs = None,
        confine: Annotated[list[str] | None, Field(description="Tools to run offline, in a copy.")] = None,
        allow: Annotated[list[str] | None, Field(description="Tools whose new calls are performed FOR REAL.")] = None,
        repeat: Annotated[list[int | str] | None, Field(description="Steps to perform once more, FOR REAL.")] = None,
        allow_host: list[str] | None = None,
        allow_path: list[str] | None = None,
        on_hold: Literal["stop", "stub"] | None = None,
        isolation: Literal["sandbox", "guard"] | None = None,
        samples: Annotated[int | None, Field(description="An experiment: N forks with the change, N without.")] = None,
        check: Check = None,
        max_tokens: Annotated[int | None, Field(description="An experiment's ceiling.")] = None,
    ) -> ToolAnswer:
        """Plan a fork of a run at one step, with a change. Nothing runs. The plan says what the fork would do with
        each recorded step, and has caveats to read. With no change, the step just runs live again."""
        given = {name: value for name, value in locals().items() if name in ForkRequest.model_fields}
        fields = {name: value for name, value in given.items() if value is not None}
        if result_json:
            try:
                fields["result"] = json.loads(result_json)
            except (ValueError, RecursionError) as fault:
                raise RunopsyError(f"result_json is not valid JSON ({fault}).") from None
        if samples:
            fields["max_tokens"] = self._ceiling(max_tokens)
        return self._offer(ForkRequest(**fields))

    def plan_blame(
        self,
        run: RunName,
        check: Check = None,
        good: Annotated[str | None, Field(description="A run that passed, to borrow results from.")] = None,
        stub: Stubs = None,
        max_forks: int | None = None,
        max_tokens: int | None = None,
    ) -> ToolAnswer:
        """Plan a search, by many forks, for the step that decided a failed run. Nothing runs. Without `check`, the
        agent's own success judges each fork."""
        ceiling = self._ceiling(max_tokens)
        return self._offer(
            BlameRequest(run=run, check=check, good=good, stub=stub or {}, max_forks=max_forks, max_tokens=ceiling)
        )

    def _ceiling(self, asked: int | None) -> int | None:
        return asked or (self._allowance and self._allowance.left) or None

    def _offer(self, request: ForkRequest | BlameRequest) -> ToolAnswer:
        plan = request.propose(self._board.project)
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
