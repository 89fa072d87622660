"""What a page says of one run's steps."""

import functools
from typing import Any

from runopsy_adapter import wire
from runopsy_core.run.model import Step
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, plain, preview, tag_of
from runopsy_replay.comparing.comparison import comparable_result
from runopsy_replay.effects.policy import read_policy
from runopsy_replay.operations.tool_listing import list_tools
from runopsy_replay.pages.page import PageRow, Section
from runopsy_replay.pages.texts import as_text
from runopsy_replay.planning.render import step_label
from runopsy_replay.planning.result_words import show_result
from runopsy_replay.views.outcome import hold_difference
from runopsy_replay.views.runs import step_state

_SOURCES = {
    "changed": "the fork's change applies here",
    "stubbed": "not performed: it got a stand-in result",
    "confined": "ran in the fork's copy of the workspace, with no network",
}


def _message(message: Any) -> str:
    if not isinstance(message, dict):
        return as_text(message)
    # The ids of tool calls are new in every run, and would mark every message as changed.
    rest = {k: _without_ids(v) for k, v in message.items() if v and k not in ("role", "content", "id", "tool_call_id")}
    parts = [as_text(part) for part in (_without_ids(message.get("content")), rest) if part]
    return "\n".join([f"[{message.get('role', 'message')}]", *parts])


def _without_ids(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    return [
        {k: v for k, v in item.items() if k not in ("id", "tool_use_id")} if isinstance(item, dict) else item
        for item in value
    ]


def stands_out(step: Step) -> bool:
    return step.status != "ok" or step.source in ("changed", "stubbed")


class Timeline:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.start = min((step.began for step in run.steps), default=0)
        self.length = max((step.ended or step.began for step in run.steps), default=0) - self.start

    @functools.cached_property
    def _effects(self) -> dict[str, str]:
        tools = list_tools(self.run, read_policy(load_settings(self.run.store.path.parent)))
        return {tool.name: f"{tool.effect} ({tool.reason})" for tool in tools}

    @functools.cached_property
    def _requests(self) -> dict[int, dict[str, str]]:
        """Each model step's request, less what the one before it sent: a conversation resends its history."""
        found: dict[int, dict[str, str]] = {}
        sent: list[Any] = []
        settings: dict[str, Tree] = {}
        for step in self.run.steps:
            if step.kind != "model" or not isinstance(args := step.args_tree, dict) or tag_of(args):
                continue
            try:
                messages = wire.shape_of(step.about).messages(args)
            except (AttributeError, TypeError):
                continue  # An imported request of no known shape is shown whole.
            if messages:
                new = messages[len(sent) :] if messages[: len(sent)] == sent else messages
                rest = {k: v for k, v in args.items() if k not in ("messages", "input", "contents", "system")}
                changed = {key: value for key, value in rest.items() if settings.get(key) != value}
                found[step.index] = {
                    "New messages": "\n\n".join(_message(plain(message)) for message in new or messages[-1:]),
                    **({"New settings": as_text(plain(changed))} if changed else {}),
                }
                sent, settings = messages, rest
        return found

    def texts(self, step: Step) -> dict[str, str]:
        texts = dict(self._requests.get(step.index) or {"Arguments": as_text(step.args)})
        if step.has_result:
            result = plain(comparable_result(step))
            if step.kind == "model" and isinstance(result, dict) and result.keys() == {"text", "tool_calls"}:
                result = {key: part for key, part in result.items() if part} if result["tool_calls"] else result["text"]
            texts["Result"] = as_text(result)
        return texts

    def reason(self, step: Step) -> str:
        if held := step.facts.get("held"):
            return f"held, not performed: {held}{hold_difference(step)}"
        if step.status == "in_doubt":
            return "it began and its outcome is unknown: it may have happened"
        if step.source == "reused":
            origin = f" step {step.origin[1]} of run {step.origin[0][:8]}" if step.origin else " the recording"
            return f"not performed: answered from{origin}"
        if step.kind == "model" and step.source == "live":
            return "{:,} + {:,} tokens".format(*counts) if (counts := step.facts.get("tokens")) else ""
        return _SOURCES.get(step.source) or (self._effects.get(step.name, "") if step.kind == "tool" else "")

    def summary(self, step: Step) -> str:
        given = preview(step.args_tree, 120) if step.kind in ("tool", "redis", "process", "stage") else ""
        result = show_result(step, step.result_tree, 200) if step.has_result else ""
        return " \N{RIGHTWARDS ARROW} ".join(filter(None, (given, result)))

    def row(self, step: Step) -> PageRow:
        began, ended = step.began - self.start, (step.ended or step.began) - self.start
        return PageRow(
            step.index,
            step_label(step),
            step_state(step),
            self.summary(step),
            self.reason(step),
            [Section(*entry) for entry in self.texts(step).items()],
            self.run.depth_of(step),
            (round(began / self.length, 4), round(ended / self.length, 4)) if self.length else None,
            stands_out(step),
        )
