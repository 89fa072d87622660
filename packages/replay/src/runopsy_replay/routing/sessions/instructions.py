"""Puts a changed instruction file into a recorded request, in the old text's place."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import NamedTuple

from runopsy_adapter.wire.agent_requests import AgentRequest
from runopsy_adapter.wire.conversation import as_text
from runopsy_adapter.wire.prompts import put, system_texts
from runopsy_adapter.wire.shape import RequestArgs, history, history_key
from runopsy_adapter.wire.user_messages import is_from_the_program, user_texts
from runopsy_core.values.trees import Tree, map_strings

_FRONT_MATTER = re.compile(r"\A---\n.*?\n---\n", re.DOTALL)
_COMMENT = re.compile(r"(?m)^<!--(?s:.*?)-->[ \t]*\n*")
_IMPORT = re.compile(r"(?m)(?:^|\s)@[\w~./]")
_DISTINCTIVE_CHARS = 40
"""A shorter text is the file's only where the file is named too."""
_SAME_START = 24
"""An agent's own words before a file's text are at least this long."""


class Instruction(NamedTuple):
    """A file that differs from the recording's. A text is empty where there is no such file."""

    path: str
    olds: tuple[str, ...]
    """Each text that it had up to the fork step."""
    new: str

    @property
    def skill(self) -> str | None:
        """The name under which an agent lists it, if it is loaded only when it is wanted."""
        path = PurePosixPath(self.path)
        if path.name == "SKILL.md":
            return named[1] if (named := re.search(r"(?m)^name: *[\"']?([\w:.-]+)", self.new)) else path.parent.name
        return path.stem if re.search(r"(^|/)(commands?|agents?)/", self.path) else None

    def swaps(self) -> Iterator[tuple[str, str]]:
        """The old and the new text, in each form that an agent may give them; the fullest first."""
        for old in sorted(self.olds, key=len, reverse=True):
            yield from (pair for pair in zip(_forms(old), _forms(self.new), strict=True) if pair[0])


def _forms(text: str) -> list[str]:
    text = text.removeprefix("\ufeff")
    body = _FRONT_MATTER.sub("", text.replace("\r\n", "\n"))
    return [form.strip() for form in (text, body, _COMMENT.sub("", body))]


def instructed(changed: list[Instruction], recorded: RequestArgs, live: AgentRequest) -> RequestArgs:
    """The agent was started with the new files, so `live` shows how it words what has no old text to replace."""
    args = recorded
    for file in changed:
        args = _swapped(file, args)
        if file.skill:
            args = _listed(file.skill, args, live)
        elif new := _forms(file.new)[-1]:
            args = _loaded(new, args, live)
    return args


def _swapped(file: Instruction, args: RequestArgs) -> RequestArgs:
    name, swaps = file.skill or PurePosixPath(file.path).name, list(file.swaps())

    def swap(tree: Tree, context: Tree) -> Tree:
        def edit(text: str) -> str:
            for old, new in swaps:
                if old in text and (len(old) >= _DISTINCTIVE_CHARS or name in text or name in as_text(context)):
                    return _replaced(text, old, new, name)
            return text

        return map_strings(tree, edit)

    request = AgentRequest(args)
    replies = {place: span for span in request.spans for place in span}
    items, asked = [], []
    for place, item in enumerate(request.items):
        if place in replies:
            asked = request.items[replies[place].start : place + 1]
        items.append(item if place in replies else swap(item, asked))
    fields = {key: swap(it, None) for key, it in args.items() if key.startswith(("system", "instructions"))}
    return {**args, **fields, history_key(args): items}


def _replaced(text: str, old: str, new: str, name: str) -> str:
    """One text may hold several files, so only whole lines count, and those after the file's name come first."""
    places = list(re.finditer(rf"(?<![^\s>]){re.escape(old)}(?=\s*$|\r?\n|<)", text))
    found = next((it for it in places if it.start() > text.find(name)), places[0] if places else None)
    if found is None or (old in new and text.startswith(new, max(0, found.start() - new.index(old)))):
        return text
    return text[: found.start()] + new + text[found.end() :]


def _added(args: RequestArgs) -> list[str]:
    """What an agent tells the model before its first turn."""
    opening = {**args, history_key(args): AgentRequest(args).preamble}
    return [*system_texts(opening), *(it.text for it in user_texts(opening) if is_from_the_program(it.text))]


def _listed(skill: str, args: RequestArgs, live: AgentRequest) -> RequestArgs:
    """The skill's line in the list of skills becomes today's."""
    own = rf"^- {re.escape(skill)}(?::.*)?\n"
    found = (re.search(rf"(?m)(^.+\n+)({own})", f"{text}\n") for text in _added(live.args))
    before, line = next((it.groups() for it in found if it), ("", ""))
    is_listed = any(re.search(f"(?m){own}", f"{text}\n") for text in _added(args))

    def edit(text: str) -> str:
        if is_listed:
            return re.sub(f"(?m){own}", lambda _: line, f"{text}\n")[:-1]
        return f"{text}\n".replace(before, before + line, 1)[:-1] if line else text

    edits = {text: edit(text) for text in _added(args)}
    edited: RequestArgs = map_strings(args, lambda text: edits.get(text, text))
    return _with_todays(line.strip(), edited, live) if line and line.strip() not in "".join(edits.values()) else edited


def _loaded(new: str, args: RequestArgs, live: AgentRequest) -> RequestArgs:
    if any(new in text for text in _added(args)) and not _IMPORT.search(new):
        return args
    return _with_todays(max(new.splitlines(), key=len).strip(), args, live)


def _with_todays(line: str, args: RequestArgs, live: AgentRequest) -> RequestArgs:
    today = next((text for text in _added(live.args) if line in text), None)
    return args if today is None else with_added(today, args)


def with_added(added: str, args: RequestArgs) -> RequestArgs:
    """A text of the agent's takes the place of its like, or else goes before the first prompt."""
    if like := next((text for text in _added(args) if text[:_SAME_START] == added[:_SAME_START]), None):
        return dict(map_strings(args, lambda text: added if text == like else text))
    first = next(user_texts(args))
    if first.place[-1] != "text" or len(first.place) < 5:
        return dict(put(args, first.place, f"{added}\n\n{first.text}"))
    blocks = history(args)[first.item][str(first.place[2])]
    kind = {key: it for key, it in blocks[first.place[3]].items() if key == "type"}
    return dict(put(args, first.place[:3], [{**kind, "text": added}, *blocks]))
