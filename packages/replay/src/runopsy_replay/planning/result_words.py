"""A step's result in a few words."""

from runopsy_adapter import wire
from runopsy_adapter.seams.processes.results import as_process_result
from runopsy_adapter.wire.conversation import embedded
from runopsy_core.run.model import Step
from runopsy_core.values.trees import Tree, error_text, plain, preview, tag_of


def show_result(step: Step, tree: Tree, width: int = 60) -> str:
    """A model's reply or a response's body, not their envelopes."""
    if step.kind == "model" and (reply := wire.read_reply(step.about, tree)).has_content:
        asked = ", ".join(f"{call.name}({preview(call.arguments, 30)})" for call in reply.tool_calls)
        return " ".join(filter(None, (reply.text and preview(reply.text, width), asked and f"calls {asked}")))
    if wire.is_stored_response(tree) and step.kind != "tool":
        return f"{tree['status']} {preview(tree.get('json', tree.get('text', tree.get('bytes'))), width)}"
    if step.kind == "process" and not tag_of(tree):
        ending = as_process_result(tree)
        said = "left running" if ending["exit_code"] is None else f"exit {ending['exit_code']}"
        return f"{said} {preview(ending['stdout'] or ending['stderr'], width)}"
    if tag_of(tree) == "error":
        return error_text(plain(tree))[:width]
    return preview(embedded(tree), width)
