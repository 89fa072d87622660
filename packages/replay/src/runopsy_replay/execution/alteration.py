"""Applies the changes that alter a live call: new arguments, another model, another system prompt."""

from typing import Any

from runopsy_adapter import wire
from runopsy_adapter.calls import Call
from runopsy_adapter.seams.exchange import endpoint
from runopsy_core.model import Run, Step
from runopsy_core.redaction import from_environment
from runopsy_core.trees import Tree
from runopsy_replay.planning.plan import Order


def standing_changes(source: Run, order: Order) -> dict[str, Any]:
    """The model and system prompt in force. A fork's forks inherit them from its fork step on."""
    inherited: dict[str, Any] = {}
    for run in reversed(source.lineage):
        if (run.header.at or 0) <= (order.at or float("inf")):
            inherited |= run.notes.get("standing", {})
    return inherited | {c["kind"]: c["value"] for c in order.changes if c["kind"] in ("model", "system")}


class Alteration:
    def __init__(self, source: Run, order: Order) -> None:
        self._standing = from_environment(standing_changes(source, order))

    def apply(self, call: Call, step: Step | None, args_change: Tree) -> Tree:
        """Alter `call` in place. Returns the arguments that changed, or None if none did."""
        asked = args = call.args
        args_change = from_environment(args_change)
        if step is not None and step.was_altered:
            earlier = {key: value for key, value in step.args_tree.items() if value != step.asked_tree.get(key)}
            args_change = from_environment(earlier) | (args_change or {})
        if args_change is not None:
            args = {**args, **args_change}
        if call.kind == "model":
            shape = wire.shape_of(call.about)
            if "model" in self._standing:
                args = shape.with_model(args, self._standing["model"])
            if "system" in self._standing:
                args = shape.with_system(args, self._standing["system"])
        if args is asked or (args_change is None and args == asked):
            return None
        call.args = args
        if call.kind == "model":
            # New arguments may bring provider-side tools with them.
            call.effect, why = shape.effect(args)
            call.about = {**(call.about or {}), "asked_model": call.name, "why": why}
            call.name = shape.model(args)
        elif call.kind == "http":
            call.args = {**args, "method": asked["method"]}
            call.name = endpoint(asked["method"], args["url"])
        return args_change or {}
