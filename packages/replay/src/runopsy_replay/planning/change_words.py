"""A change in a few words."""

from runopsy_adapter.wire.conversation import embedded
from runopsy_core.run.model import Step
from runopsy_core.secrets.redaction import PLACEHOLDER
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, plain, preview
from runopsy_replay.planning.result_words import show_result
from runopsy_replay.routing.conversations import Conversation, anchor_of
from runopsy_replay.routing.spec import ChangeData


def _fields(old: Tree, new: dict[str, Tree], *, given: bool) -> str:
    parts = []
    for key, value in new.items():
        before = old.get(key)
        hidden = PLACEHOLDER[:-1] in preview(value)
        if before != value or (hidden and given):
            remark = " (a new secret)" if hidden else ""
            parts.append(f"{key}: {preview(before, 40)} -> {preview(value, 40)}{remark}")
    return ", ".join(parts) or "(the same)"


def _other_result(step: Step, value: Tree) -> str:
    old, new = embedded(plain(step.result_tree)), embedded(plain(value))
    is_long = max(len(preview(old, 70)), len(preview(new, 70))) > 60
    if is_long and step.kind == "tool" and isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys():
        return _fields(old, new, given=False)
    before = show_result(step, step.result_tree) if step.has_result else f"({step.status})"
    return f"{before} -> {show_result(step, value)}"


def describe_change(run: Run, step: Step, change: ChangeData) -> str:
    kind, value = change["kind"], change["value"]
    if kind in ("result", "error"):
        return f"{kind}  {_other_result(step, value)}"
    if kind == "args":
        return f"args  {_fields(step.args_tree, value, given=True)}"
    if change["kind"] == "file":
        return f"file  {change['path']} -> {'(removed)' if value is None else preview(value)}"
    if kind == "message" and (anchor := anchor_of(run, step.index)):
        return f"message  {preview(Conversation(run, anchor).messages[0].text)} -> {preview(value)}"
    if kind == "system_replace":
        return f"system prompt  {preview(value[0])} -> {preview(value[1])}"
    return {
        "system_append": f"system prompt  + {preview(value)}",
        "model": f"model  -> {value}",
        "system": f"system prompt  -> {preview(value)}",
        "code": "code  today's, in place of the recorded",
        "resample": "none; the step runs live again",
    }[kind]
