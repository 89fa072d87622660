"""What a page says of one run's steps."""

import functools
from typing import Any

from runopsy_core.run.model import Step
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run
from runopsy_replay.effects.policy import read_policy
from runopsy_replay.operations.tool_listing import list_tools
from runopsy_replay.pages.page import PageRow, Section
from runopsy_replay.pages.texts import as_text
from runopsy_replay.planning.render import step_label
from runopsy_replay.views.steps import (
    SentRequest,
    script_of,
    stands_out,
    step_reason,
    step_result,
    step_state,
    step_summary,
)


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
        """What each model step sent that the one before it did not."""
        found: dict[int, dict[str, str]] = {}
        instructions, settings = "", dict[str, Any]()
        for sent in map(SentRequest, self.run.steps):
            if not sent.messages:
                continue  # An imported request of no known shape is shown whole.
            told, now = script_of(sent.instructions), sent.settings
            news = ["" if told == instructions else told, script_of(sent.news or sent.messages[-1:])]
            found[sent.step.index] = {"New messages": "\n\n".join(filter(None, news))}
            if changed := {key: value for key, value in now.items() if settings.get(key) != value}:
                found[sent.step.index]["New settings"] = as_text(changed)
            instructions, settings = told, now
        return found

    def texts(self, step: Step) -> dict[str, str]:
        texts = dict(self._requests.get(step.index) or {"Arguments": as_text(step.args)})
        if step.has_result:
            result = step_result(step)
            if step.kind == "model" and isinstance(result, dict) and result.keys() == {"text", "tool_calls"}:
                result = {key: part for key, part in result.items() if part} if result["tool_calls"] else result["text"]
            texts["Result"] = as_text(result)
        return texts

    def reason(self, step: Step) -> str:
        return step_reason(step) or (self._effects.get(step.name, "") if step.kind == "tool" else "")

    def summary(self, step: Step) -> str:
        return step_summary(step, 160, "\N{RIGHTWARDS ARROW}")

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
