"""What the index keeps of one run. It is read from the journal, so it holds nothing that was redacted there."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.importers import sessions
from runopsy_adapter.tags import MAX_TAG_CHARS
from runopsy_adapter.wire.agent_requests import AgentRequest, prompts_in
from runopsy_adapter.wire.conversation import INSTRUCTING, MALFORMED, embedded
from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.store.layout import INNER_KINDS
from runopsy_core.store.runs import Run, Store
from runopsy_core.store.summaries import RunSummary
from runopsy_core.values.trees import Tree, plain, preview, tag_of
from runopsy_replay.finding.transcript import request_messages, text_of
from runopsy_replay.planning.costs import spending

_OPENING_CHARS = 120
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
"""Scripts that put no space around a word. Each letter is indexed as one, and a word is found as a phrase."""


class IndexEntry(NamedTuple):
    tags: dict[str, str]
    tokens: int
    cost: float | None
    labels: set[str]
    """What the filters match, each made by `label`."""
    words: str
    opening: str = ""


def label(kind: str, name: str, value: str = "") -> str:
    """A name's letter case does not count; a tag's value's does."""
    return storable(f"{kind}\n{name.strip().casefold()}\n{value}")


def storable(text: str) -> str:
    return text.replace("\0", " ").encode(errors="replace").decode()


def searchable(text: str) -> str:
    return storable(text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text))


def entry_of(store: Store, summary: RunSummary) -> IndexEntry:
    try:
        return _entry(store.load(summary.id))
    except (RunopsyError, *MALFORMED):
        return IndexEntry({}, 0, None, set(), searchable(summary.title))  # A damaged run is listed all the same.


def _entry(run: Run) -> IndexEntry:
    short = {name: str(it) for name, it in run.arguments.items() if isinstance(it, str | int | float)}
    named = {name: value for name, value in short.items() if len(value) <= MAX_TAG_CHARS} | run.tags
    labels = {label("tag", name, value) for name, value in named.items()}
    labels |= {label(step.kind, step.name) for step in run.steps if step.kind in ("tool", "model")}
    labels |= {label("parent", run.parent)} if run.parent else set()
    labels |= {label("has", "thread")} if "thread" in run.tags else set()
    texts = [run.header.title] if run.kind in INNER_KINDS else dict.fromkeys(_texts(run))
    return IndexEntry(run.tags, *spending(run), labels, searchable("\n".join(texts)), _opening(run))


def _opening(run: Run) -> str:
    asking = (step for step in run.steps if step.kind == "model" and not step.parent)
    requests = (step for step in asking if isinstance(step.args_tree, dict))
    # A coding agent may first ask for a title, and puts its own notices beside the user's prompt.
    first = next((it for it in requests if not (run.coding_agent and AgentRequest(it.args_tree).is_aside)), None)
    said = [text_of(message) for message in request_messages(first) if message.role == "user"] if first else []
    if first and (run.coding_agent or sessions.NOTE in run.notes):
        said = prompts_in(AgentRequest(first.args_tree).items) or said
    text = said[-1] if said else preview(run.arguments, _OPENING_CHARS) if run.arguments else ""
    line = " ".join(text[: 10 * _OPENING_CHARS].split())
    return storable(line if len(line) <= _OPENING_CHARS else f"{line[: _OPENING_CHARS - 3]}...")


def _texts(run: Run) -> Iterator[str]:
    """System prompts and tools' descriptions are left out: every run has them, so their words would find all."""
    yield from _leaves([run.header.title, run.tags, run.arguments, run.output_tree, run.error])
    seen: set[str] = set()
    telling = _telling_requests(run)
    for step in run.steps:
        if step.kind != "model":
            result = step.result_tree
            body = result.get("json", result.get("text")) if wire.is_stored_response(result) else result
            asked = step.args_tree
            if step.kind == "http" and isinstance(asked, dict):
                asked = {key: value for key, value in asked.items() if key != "headers"}
            yield from _leaves([step.name, asked, body])
            continue
        for message in request_messages(step) if step in telling and isinstance(step.args_tree, dict) else ():
            content = message.content
            if message.role in INSTRUCTING or (isinstance(content, str) and content in seen):
                continue
            if isinstance(content, str):
                seen.add(content)
            yield from _leaves(content)
        reply = wire.read_reply(step.about, step.result_tree)
        yield from _leaves([reply.text, [[call.name, call.arguments] for call in reply.tool_calls]])


def _telling_requests(run: Run) -> set[Step]:
    """Each request repeats the history. One in the middle of a loop of tool calls holds nothing that others lack."""
    models = [step for step in run.steps if step.kind == "model"]
    pauses = [number for number, step in enumerate(models) if "asks" not in step.facts]
    return {*models[:1], *models[-1:], *(step for number in pauses for step in models[number : number + 2])}


def _leaves(tree: Tree) -> Iterator[str]:
    value: Any = embedded(tree)
    if kind := tag_of(value):
        if kind not in ("bytes", "hash", "opaque", "missing"):
            yield from _leaves(value["v"] if kind in ("object", "model", "dict") else plain(value))
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None and not str(value).startswith("data:"):
        yield str(value)
