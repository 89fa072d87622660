"""A run as a trajectory of Harbor's Agent Trajectory Interchange Format."""

from datetime import UTC, datetime
from typing import Any

from runopsy_adapter.exporters.exact import began, exact_run
from runopsy_adapter.importers.exact import KEY
from runopsy_adapter.wire.conversation import ChatMessage, Json, as_text
from runopsy_adapter.wire.turns import Turn, turns
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run

_VERSION = "ATIF-v1.7"


def export(run: Run, exact: bool) -> Any:
    trajectory = _trajectory(run, run.id, run.header.title, [step for step in run.steps if step.parent is None])
    if exact:
        trajectory["extra"] = {KEY: exact_run(run, trajectory["steps"])}
    return trajectory


def _trajectory(run: Run, own_id: str, name: str, steps: list[Step]) -> Json:
    entries: list[Json] = []
    inner: list[Json] = []
    for turn in turns(steps):
        entries += [*map(_context, turn.context), _agent_step(run, turn, inner)]
    # The format wants at least one step.
    entries = entries or [{"source": "system", "message": "The run made no model or tool call."}]
    return {
        "schema_version": _VERSION,
        "session_id": run.id,
        "trajectory_id": own_id,
        "agent": {"name": name or "agent", "version": "unknown"},
        "steps": [{"step_id": number, **entry} for number, entry in enumerate(entries, 1)],
        **({"subagent_trajectories": inner} if inner else {}),
    }


def _calls(message: ChatMessage) -> Json:
    calls = [{"tool_call_id": a.id or "", "function_name": a.name, "arguments": a.arguments} for a in message.asks]
    return {"tool_calls": calls} if calls else {}


def _context(message: ChatMessage) -> Json:
    text = as_text(message.content or "")
    if message.role == "assistant":
        return {"source": "agent", "message": text, "is_copied_context": True, **_calls(message)}
    return {"source": "user" if message.role == "user" else "system", "message": text}


def _agent_step(run: Run, turn: Turn, inner: list[Json]) -> Json:
    entry: Json = {"source": "agent", "message": turn.text, "llm_call_count": int(turn.step is not None)}
    if step := turn.step or turn.uses[0].step:
        entry["timestamp"] = datetime.fromtimestamp(began(run) + step.began / 1e6, UTC).isoformat()
    if turn.step:
        entry["model_name"] = turn.step.name
        if tokens := turn.step.facts.get("tokens"):
            entry["metrics"] = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    results = []
    for use in turn.uses:
        if answer := use.answer:
            result: Json = {"source_call_id": use.ask.id, "content": as_text(answer.content)}
            result |= {"extra": {"is_error": True}} if answer.failed else {}
            children = run.children.get(use.step.index, []) if use.step else []
            if any(child.kind in ("model", "tool") for child in children):
                inner.append(_trajectory(run, f"{run.id}-{children[0].parent}", use.ask.name, children))
                result["subagent_trajectory_ref"] = [{"trajectory_id": inner[-1]["trajectory_id"]}]
            results.append(result)
    return entry | _calls(turn.reply) | ({"observation": {"results": results}} if results else {})
