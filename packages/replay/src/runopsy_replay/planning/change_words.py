"""A change in a few words."""

import contextlib

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import embedded
from runopsy_core.files.restore import entries_before
from runopsy_core.run.model import Step
from runopsy_core.secrets.redaction import PLACEHOLDER
from runopsy_core.store.runs import Run
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import Tree, plain, preview
from runopsy_replay.planning.passages import changed_passages, quoted
from runopsy_replay.planning.result_words import show_result
from runopsy_replay.routing.conversations import Conversation, anchor_of, is_conversation
from runopsy_replay.routing.spec import ChangeData


def _fields(old: Tree, new: dict[str, Tree], *, given: bool) -> str:
    parts = []
    for key, value in new.items():
        before = old.get(key)
        hidden = PLACEHOLDER[:-1] in preview(value)
        if before != value or (hidden and given):
            remark = " (a new secret)" if hidden else ""
            said = f"{preview(before, 40)} -> {preview(value, 40)}" if hidden else changed_passages(before, value)
            parts.append(f"{key}: {said}{remark}")
    return ", ".join(parts) or "(the same)"


def _other_result(step: Step, value: Tree) -> str:
    old, new = embedded(plain(step.result_tree)), embedded(plain(value))
    is_long = max(len(preview(old, 70)), len(preview(new, 70))) > 60
    if is_long and step.kind == "tool" and isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return _fields(old, new, given=False)
    before = show_result(step, step.result_tree) if step.has_result else f"({step.status})"
    after = show_result(step, value)
    if step.has_result and "..." in after:
        return changed_passages(_content(step, step.result_tree), _content(step, value))
    return f"{before} -> {after}"


def _content(step: Step, result: Tree) -> Tree:
    """A result without the wrapping of its protocol."""
    if step.kind == "model" and (reply := wire.read_reply(step.about, result)).has_content:
        return [reply.text, *([it.name, it.arguments] for it in reply.tool_calls)] if reply.tool_calls else reply.text
    if step.kind in ("http", "model") and wire.is_stored_response(result):
        return [result["status"], result.get("json", result.get("text"))]
    return result


def _other_file(run: Run, step: Step, path: str, content: Tree) -> str:
    with contextlib.suppress(UnicodeError):
        content = data.decode() if isinstance(data := decode(content), bytes) else data
    if not isinstance(content, str):
        return f"-> {'(removed)' if content is None else preview(content)}"
    entry = entries_before(run, step.index).get(path) if len(content) > 60 else None
    if entry and run.blobs.find(entry[2]):
        return f" {changed_passages(run.blobs.get(entry[2]).decode(errors='replace'), content)}"
    return f"-> {quoted(content)}"


def describe_change(run: Run, step: Step, change: ChangeData) -> str:
    kind, value = change["kind"], change["value"]
    if kind in ("result", "error"):
        return f"{kind}  {_other_result(step, value)}"
    if kind == "args":
        return f"args  {_fields(step.args_tree, value, given=True)}"
    if change["kind"] == "file":
        return f"file  {change['path']} {_other_file(run, step, change['path'], value)}"
    if kind == "message" and (anchor := anchor_of(run, step.index)):
        return f"message  {changed_passages(Conversation(run, anchor).messages[0].text, value)}"
    if kind == "system_replace":
        return f"system prompt  {changed_passages(*value)}"
    if kind == "system_append":
        return f"system prompt  + {quoted(value)}"
    if kind == "system":
        return f"system prompt  {_other_prompt(run, step, value)}"
    return {
        "model": f"model  -> {value}",
        "code": "code  today's, in place of the recorded",
        "resample": "none; the step runs live again",
    }[kind]


def _other_prompt(run: Run, step: Step, text: str) -> str:
    anchor = anchor_of(run, step.index) if len(text) > 60 else None
    old = "\n\n".join(Conversation(run, anchor).system_texts) if anchor and is_conversation(anchor) else ""
    return changed_passages(old, text) if old else f"-> {quoted(text)}"
