"""What a call that is not performed gets in place of its result."""

import json

from runopsy_adapter import wire
from runopsy_adapter.calls import Call
from runopsy_adapter.seams.processes.results import as_process_result
from runopsy_adapter.wire import mcp_requests
from runopsy_core.run.identity import canonical, first_difference
from runopsy_core.run.implicit import unknown_parts
from runopsy_core.run.model import Step
from runopsy_core.run.records import NearestCall
from runopsy_core.values.trees import Tree, plain, shaped_like
from runopsy_replay.routing.matching import LiveCall
from runopsy_replay.routing.playhead import Playhead


def fit_result(step: Step, value: Tree) -> Tree:
    """A given result, in the form and types of the one that the step had."""
    if step.kind == "sql":
        from runopsy_adapter.seams.sql.results import as_result

        return as_result(value, step.result_tree if step.status == "ok" else None)
    if "mcp_tool" in step.facts:
        value = _as_mcp_reply(value)
    if step.kind == "process":
        return as_process_result(value)
    if step.kind in ("http", "model") and (step.kind == "http" or step.facts.get("shape")):
        return wire.as_response(value, step.about, step.args_tree)
    if step.facts.get("attached") and step.status == "ok" and isinstance(step.result_tree, str):
        # A tool that returned text goes on doing so: not every library turns another value into a message.
        return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)
    return shaped_like(step.result_tree, value) if step.status == "ok" else value


def _as_mcp_reply(value: Tree) -> Tree:
    return value if wire.is_stored_response(value) else mcp_requests.as_reply(plain(value))


def fitted(playhead: Playhead, call: Call, value: Tree) -> Tree:
    if call.about and "mcp_tool" in call.about:
        value = _as_mcp_reply(value)
    if call.kind in ("http", "model"):
        return wire.as_response(value, call.about, call.args)
    nearest = playhead.ancestry.nearest(playhead.live(call))
    return fit_result(nearest, value) if nearest else value


def stand_in(playhead: Playhead, call: Call) -> Tree:
    """The result of the nearest recorded call, if there is one to use."""
    nearest = playhead.ancestry.nearest(playhead.live(call))
    if call.kind != "http":
        return nearest.result_tree if nearest and nearest.status == "ok" else None
    if nearest and wire.is_stored_response(nearest.result_tree):
        return nearest.result_tree
    return fitted(playhead, call, {})


def describe_nearest(playhead: Playhead, call: Call) -> NearestCall | None:
    live = playhead.live(call)
    if (nearest := playhead.ancestry.nearest(live)) is None:
        return None
    run = playhead.ancestry.owner[nearest]
    return NearestCall(run=run.id, step=nearest.index, difference=_difference(playhead, live, nearest))


def _difference(playhead: Playhead, live: LiveCall, nearest: Step) -> str | None:
    if found := first_difference(canonical(nearest.kind, nearest.args_tree), live.canonical):
        return str(found)
    if field := live.implicit_difference(nearest):
        return f"{field} is not what it was"
    if unknown := unknown_parts(nearest):
        return f"not compared: {unknown[0]}"
    may_differ = playhead.object_state.may_differ(playhead.ancestry.owner[nearest], nearest)
    return "not compared: attributes that other calls have changed" if may_differ else None
