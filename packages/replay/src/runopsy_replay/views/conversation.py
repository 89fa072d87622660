"""Prints runs as a conversation."""

import textwrap

from runopsy_core.values.trees import preview
from runopsy_replay.finding.transcript import Said, Transcript
from runopsy_replay.text.amounts import moment
from runopsy_replay.text.terminal import WIDTH, clean, paint
from runopsy_replay.views.runs import context_lines

_MOST_CHARS = {"system": 400, "tool": 600}
"""What a person or a model said is printed whole."""


def render_transcripts(turns: list[Transcript], colour: bool = False) -> str:
    """A later turn repeats the history and the system prompt, which are printed once."""
    lines: list[str] = []
    prompts: set[str] = set()
    for number, turn in enumerate(turns):
        lines += [
            f"Run {turn.run}: {paint(turn.status, colour)}   {moment(turn.started)}",
            *context_lines(turn.tags, turn.arguments),
        ]
        lines.append("")
        for said in turn.messages:
            if not (number and said.earlier) and not (said.role == "system" and said.text in prompts):
                lines += _lines(said)
            if said.role == "system":
                prompts.add(said.text)
        if not turn.messages:
            lines.append(f"  No model was spoken to; `runopsy show {turn.run}` has its steps.")
        lines.append("")
    return "\n".join(lines).rstrip()


def _lines(said: Said) -> list[str]:
    text, most = said.text, _MOST_CHARS.get(said.role)
    if most and len(text) > most:
        text = f"{text[:most]}... (`--at {said.step}` has it all)"
    calls = [f"calls {call.name}({preview(call.arguments, 200)})" for call in said.tool_calls]
    speaker = said.name if said.role == "tool" and said.name else said.role
    if said.failed:
        speaker += " failed"
    head = f"  {'' if said.earlier else said.step:>3}  {'| ' * said.depth}{clean(speaker)}: "
    margin = " " * 7 + "| " * said.depth + "  "
    lines: list[str] = []
    for paragraph in [*text.splitlines(), *calls] or [""]:
        start = margin if lines else head
        lines += textwrap.wrap(clean(paragraph), WIDTH, initial_indent=start, subsequent_indent=margin) or [
            start.rstrip()
        ]
    return lines
