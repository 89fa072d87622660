"""Harbor's Agent Trajectory Interchange Format."""

import re
from collections.abc import Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers import exact
from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignRun, ForeignTrace, Tokens, row_title, seconds
from runopsy_adapter.wire.conversation import ChatMessage, Json, joined, read_message
from runopsy_core.errors import RunopsyError


def recognises(record: Any) -> bool:
    return isinstance(record, dict) and str(record.get("schema_version")).upper().startswith("ATIF-")


def read(source: Source) -> Iterator[ForeignTrace]:
    for number, record in enumerate(source, 1):
        if not recognises(record):
            raise RunopsyError(f"Record {number} of {source.path} is no ATIF trajectory, as the others are; remove it.")
        if not re.fullmatch(r"(?i)ATIF-v?[01](\..*)?", record["schema_version"]):
            raise RunopsyError(
                f"{source.path} is {record['schema_version']}, and this release reads ATIF-v1; upgrade runopsy-replay."
            )
        yield ForeignTrace(row_title(number), [record], partial(_write, record))


def _write(trajectory: Json, transcript: ForeignRun) -> None:
    if not exact.restore(transcript, (trajectory.get("extra") or {}).get(exact.KEY), trajectory.get("steps") or ()):
        _Trajectory(trajectory, transcript, None).write()


class _Trajectory:
    def __init__(self, document: Json, transcript: ForeignRun, parent: int | None) -> None:
        self._document, self._transcript = document, transcript
        self._dialogue = Dialogue(transcript, parent)
        self._prompt: list[ChatMessage] = []
        self._is_opening = True
        self._embedded = {inner.get("trajectory_id"): inner for inner in document.get("subagent_trajectories") or ()}

    def _forget_all_but_the_prompt(self) -> None:
        """A summary takes the place of the earlier turns."""
        self._dialogue.restart()
        for message in self._prompt:
            self._dialogue.tell(message)

    def write(self) -> None:
        self._transcript.each(self._document.get("steps") or (), self._read_step, "step")
        self._dialogue.close()
        for inner in self._embedded.values():
            _Trajectory(inner, self._transcript, self._dialogue.parent).write()
        if continued := self._document.get("continued_trajectory_ref"):
            self._transcript.gap(f"the run goes on in {continued}, a file of its own")

    def _read_step(self, step: Json) -> None:
        dialogue, transcript = self._dialogue, self._transcript
        transcript.set_time(seconds(step.get("timestamp")))
        role = step["source"].lower().replace("agent", "assistant")
        message = read_message({"role": role, "content": step.get("message"), "tool_calls": step.get("tool_calls")})[0]
        acts = role == "assistant" and not step.get("is_copied_context")
        steps: dict[str | None, int] = {}
        if ((step.get("extra") or {}).get("context_management") or {}).get("boundary") == "replace":
            self._forget_all_but_the_prompt()
        elif role == "system" and self._is_opening:
            self._prompt.append(message)
        self._is_opening = self._is_opening and role == "system"
        if acts:
            dialogue.model = step.get("model_name") or (self._document.get("agent") or {}).get("model_name")
            made = dialogue.reply(message, Tokens.of(step.get("metrics")), model=step.get("llm_call_count") != 0)
            steps = {ask.id: index for ask, index in zip(message.asks, made, strict=True)}
        else:
            dialogue.tell(message)
        results = (step.get("observation") or {}).get("results") or []
        unlinked = [result for result in results if not result.get("source_call_id")]
        # Results without ids are paired by order only when that leaves no doubt.
        by_order = acts and len(unlinked) == len(results) == len(message.asks)
        for result in results:
            call_id, content = result.get("source_call_id"), joined(result.get("content"))
            if not step.get("is_copied_context"):
                self._read_sub_agents(result, steps.get(call_id, dialogue.parent))
            if acts and (call_id or by_order):
                extra = result.get("extra") or {}
                failed = bool(extra.get("is_error") or extra.get("tool_result_is_error"))
                dialogue.answer(ChatMessage("tool", content, (), call_id and str(call_id), failed))
            elif call_id:
                dialogue.tell(ChatMessage("tool", content, (), str(call_id)))
            elif content:
                dialogue.tell(read_message({"role": "user", "content": content})[0])
                if acts and not message.asks:
                    transcript.gap("the agent acted through its text, so what it ran is not among the steps")

    def _read_sub_agents(self, result: Json, parent: int | None) -> None:
        for reference in result.get("subagent_trajectory_ref") or ():
            if inner := self._embedded.pop(reference.get("trajectory_id"), None):
                _Trajectory(inner, self._transcript, parent).write()
            else:
                place = reference.get("trajectory_path") or "a file of their own"
                self._transcript.gap(f"a sub-agent's calls are in {place}", parent)
