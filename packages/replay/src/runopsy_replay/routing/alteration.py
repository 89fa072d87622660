"""Applies the changes that alter a live call: new arguments, another model, another system prompt."""

from collections.abc import Callable
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.calls import Call
from runopsy_adapter.wire import mcp_requests
from runopsy_adapter.wire.http import endpoint
from runopsy_adapter.wire.shape import history_key
from runopsy_core.run.model import Step
from runopsy_core.run.records import About
from runopsy_core.store.runs import Run
from runopsy_core.store.upgrades import Sight
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.routing.carrying import Carrier
from runopsy_replay.routing.spec import ReplaySpec


class Altered(NamedTuple):
    call: Call
    new_args: Tree
    """Only those that a change named."""


class CallAlterer:
    def __init__(self, source: Run, spec: ReplaySpec, reveal: Callable[[Tree], Tree]) -> None:
        self._spec, self._reveal, self._sight = spec, reveal, source.sight
        self._carrier = Carrier(source, spec, reveal)
        self.exchanges = self._carrier.exchanges

    def kept_effect(self, call: Call) -> tuple[str, str] | None:
        """The effect, with its reason, of the tools that a provider keeps for the thread that a request continues."""
        shape = wire.shape_of(call.about)
        if not (shape.kept_fields and isinstance(call.args, dict) and shape.previous(call.args)):
            return None
        whole = self.exchanges.whole(shape, call.args)
        if shape.previous(whole):
            return "unknown", "it continues a thread from before the recording, whose tools the provider may run"
        return None if (found := shape.effect(whole))[0] == "read" else found

    def apply(self, call: Call, step: Step | None) -> Altered | None:
        """`step` is the recorded step whose place the call takes."""
        if not isinstance(call.args, dict) or tag_of(call.args) == "hash":
            return None
        new_args = self._new_args(step) if step else None
        args = {**call.args, **new_args} if new_args else call.args
        if call.kind == "model":
            gives_history = history_key(args) in (new_args or ())
            args = self._carrier.carried(wire.shape_of(call.about), args, edits=not gives_history)
        if new_args is None and (args is call.args or args == call.args):
            return None
        altered = _with_args(call, args, self._sight)
        if altered.about and call.kind == "model" and gives_history:
            altered.about["edited"] = True
        return Altered(altered, new_args or {})

    def _new_args(self, step: Step) -> Tree:
        change = self._spec.change_at(step.index)
        given = self._reveal(change["value"]) if change else None
        if not step.was_altered:
            return given
        earlier = {key: value for key, value in step.args_tree.items() if value != step.asked_tree.get(key)}
        return self._reveal(earlier) | (given or {})


def _with_args(call: Call, args: Tree, sight: Sight) -> Call:
    if call.kind == "model":
        shape = wire.shape_of(call.about)
        # New arguments may bring tools that the provider runs.
        effect, about = wire.judge(shape, args) if "url" in args else (call.effect, About())
        about["asked_model"] = call.name
        if call.about and "implicit" in call.about:
            about["implicit"] = call.about["implicit"]
        return Call("model", shape.step_name(args, sight), args, effect, about)
    if call.about and "mcp_tool" in call.about and mcp_requests.method_of(args.get("json")) == "tools/call":
        tool = args["json"]["params"]["name"]
        return Call("http", f"mcp {tool}", args, call.effect, call.about | About(mcp_tool=tool))
    if call.kind == "http":
        method = call.args["method"]
        return Call("http", endpoint(method, args["url"]), {**args, "method": method}, call.effect, call.about)
    return Call(call.kind, call.name, args, call.effect, call.about)
