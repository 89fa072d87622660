"""Hand-offs of the OpenAI Agents SDK. Each is a step, and the turns of the agent that took over nest in it.

The step is a `scope`: it only groups others, so a replay enters it and never serves it.
"""

import json
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, CallContext
from runopsy_adapter.frameworks.patching import everywhere
from runopsy_adapter.objects.arguments import Keywords
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import tagged

_TAKEN_OVER = "_runopsy_position"


def patch() -> None:
    from agents.run_internal import run_loop

    everywhere(run_loop, "run_single_turn", _turn)
    everywhere(run_loop, "run_single_turn_streamed", _turn)


def arguments_in(text: str) -> Keywords:
    """A tool call's arguments. A model may send anything, and the SDK has its own answer to that."""
    try:
        parsed = json.loads(text or "{}")
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"input": text}


async def _turn(run_turn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    outer = calls.current()
    if outer is None:
        return await run_turn(*args, **kwargs)
    # The one object that lasts exactly as long as a run of the SDK.
    tracker = kwargs["tool_use_tracker"] if "tool_use_tracker" in kwargs else args[6]
    with calls.at(getattr(tracker, _TAKEN_OVER, outer)):
        result = await run_turn(*args, **kwargs)
        reached = calls.current() or outer
    if agent := getattr(result.next_step, "new_agent", None):
        reached = _hand_off(CallContext(outer.handler, outer.inside, reached.after), result, agent)
    setattr(tracker, _TAKEN_OVER, reached)
    return result


def _hand_off(context: CallContext, result: Any, agent: Any) -> CallContext:
    items = result.session_step_items or result.new_step_items
    asked = next(item.raw_item for item in items if item.type == "handoff_call_item")
    ticket = calls.begin(
        context, Call("tool", asked.name, encode(arguments_in(asked.arguments)), "read", {"scope": True})
    )
    if ticket.answer is not None:
        ticket.revive(tagged("opaque", "hand-off, which cannot be given a result,"))
    ticket.finish(agent.name)
    return CallContext(context.handler, ticket, ticket.index)
