"""Checks changes against the step that they are for."""

import difflib
import posixpath
from collections.abc import Sequence

from runopsy_adapter import wire
from runopsy_adapter.frameworks.mcp_results import misfit
from runopsy_adapter.gateway.coding_agents import BY_NAME
from runopsy_adapter.importers import sessions
from runopsy_adapter.seams.processes.results import as_process_result
from runopsy_adapter.wire import editing
from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree, plain, preview, shaped_like, tag_of
from runopsy_replay.planning.merging import merged_result
from runopsy_replay.routing.conversations import Conversation, anchor_of, is_conversation
from runopsy_replay.routing.spec import CALL_CHANGES, EDITS, ChangeData, ValueChange
from runopsy_replay.routing.stand_ins import fit_result
from runopsy_replay.routing.wire_results import as_said


def check_edit(run: Run, step: Step, change: ChangeData) -> None:
    anchor = anchor_of(run, step.index)
    if anchor is None or not is_conversation(anchor):
        raise RunopsyError(
            f"Step {step.index} ({step.name}) is in no conversation with a model, so there is no message or prompt to "
            f"change; `runopsy show {run.id} --conversation` has the steps that are."
        )
    if change["kind"] == "system_replace":
        _check_replacement(Conversation(run, anchor), change["value"][0])
    elif change["kind"] == "message":
        _check_message(Conversation(run, anchor))


def _check_replacement(conversation: Conversation, old: str) -> None:
    anchor, texts = conversation.anchor, conversation.system_texts
    if any(old in text for text in texts):
        return
    lines = [part for text in texts for line in text.splitlines() for part in line.split(". ")]
    close = "".join(f" It has {preview(line, 120)}." for line in difflib.get_close_matches(old, lines, 1, 0.5))
    raise RunopsyError(
        f"{preview(old, 80)} is not in the system prompt of step {anchor.index}; "
        f"`runopsy show RUN --at {anchor.index}` prints that.{close}"
    )


def _check_message(conversation: Conversation) -> None:
    anchor = conversation.anchor
    if not conversation.messages:
        is_kept = wire.shape_of(anchor.about).previous(anchor.asked_tree)
        why = "the provider keeps the history; fork at the step that first sent it" if is_kept else "use --args"
        raise RunopsyError(f"The request of step {anchor.index} holds no message of the user's: {why}.")
    for later, thread in conversation.later_requests():
        is_lost = not conversation.find_message(wire.shape_of(later.about), later.asked_tree, thread)
        if is_lost and conversation.holds(thread) and conversation.messages[-1].is_rebuilt_in(later.asked_tree):
            raise RunopsyError(
                f"The program writes the user's message anew for step {later.index}, so an edit would be lost there; "
                "change the program's input and record again, or give the whole request with --args."
            )


def fit_changes(run: Run, step: Step, changes: list[ChangeData]) -> list[ChangeData]:
    changes = [_unmerged(step, change) for change in changes]
    of_the_call = next((change for change in changes if change["kind"] in CALL_CHANGES), None)
    if of_the_call and step.facts.get("scope"):
        raise RunopsyError(f"Step {step.index} is a hand-off; change the model step that asked for it.")
    if of_the_call and step.is_wire:
        _check_wire_step(step, of_the_call)
    _check_together(step, [change["kind"] for change in changes])
    return [_fit(run, step, change) for change in changes]


def _check_together(step: Step, kinds: Sequence[str]) -> None:
    bound = [kind for kind in kinds if kind in CALL_CHANGES]
    if len(bound) > 1:
        raise RunopsyError(f"Step {step.index} cannot have both its {bound[0]} and its {bound[1]} changed; keep one.")
    if "resample" in kinds and {"result", "error"} & {*kinds}:
        raise RunopsyError(f"Step {step.index} cannot both run live again and have a given result; keep one.")
    for kind in ("model", "system", "message"):
        if kinds.count(kind) > 1:
            raise RunopsyError(f"A fork can have only one {kind} change; keep one.")
    if "system" in kinds and {"system_append", "system_replace"} & {*kinds}:
        raise RunopsyError("A fork cannot both replace the whole system prompt and edit it; keep one.")


def _unmerged(step: Step, change: ChangeData) -> ChangeData:
    return (
        ValueChange(kind="result", value=merged_result(step, change["value"])) if change["kind"] == "merge" else change
    )


def _check_wire_step(step: Step, change: ChangeData) -> None:
    if change["kind"] == "args" and change["value"]:
        raise RunopsyError(
            f"Step {step.index} ({step.name}) was seen only on the wire, so its arguments are the model's to give; "
            f"change the reply at step {step.after} with --result, or name its function in [tools] functions."
        )
    if "heard_by" not in step.facts:
        raise RunopsyError(
            f"The result of step {step.index} ({step.name}) was never sent to the model, so a change of it would reach "
            "nothing; fork at a call inside it, or name its function in [tools] functions."
        )


def _check_process_change(step: Step, change: ChangeData) -> None:
    kind, value = change["kind"], change["value"]
    if kind == "args" and (value.keys() - {"command"} or not isinstance(value.get("command", ""), str)):
        raise RunopsyError(
            f"Step {step.index} ({step.name}) is a process, and only its command can be changed; "
            """give it as text, as in --args '{"command": "ls -l"}'."""
        )
    code = as_process_result(value)["exit_code"] if kind == "result" else 0
    if type(code) is not int or not -64 <= code <= 255:
        raise RunopsyError(f"{preview(code)} is no exit code; give a number from 0 to 255, or minus a signal's.")


def _check_the_provider_takes(run: Run, step: Step, value: Tree) -> None:
    request = run.step(step.facts["heard_by"]).asked_tree
    for answered in [] if tag_of(request) else editing.find_results(request):
        if [answered.item, answered.block] == step.facts["heard_at"]:
            editing.with_result(request, answered, as_said(value))


def _check_mcp_result(run: Run, step: Step, value: Tree) -> None:
    if "annotations" not in step.facts:
        return
    listings = (it for it in run.steps if it.name == "mcp:tools/list" and it.status == "ok")
    for listing in (it for it in listings if it.facts.get("server") == step.facts.get("server")):
        for tool in listing.result.get("tools", ()):
            if (
                tool["name"] == step.name
                and (schema := tool.get("outputSchema"))
                and (why := misfit(plain(value), schema))
            ):
                raise RunopsyError(
                    f"The MCP client would reject that result of step {step.index} ({step.name}): {why}; "
                    "give the whole object, or change some of its keys with --merge."
                )


def _fit(run: Run, step: Step, change: ChangeData) -> ChangeData:
    kind, value = change["kind"], change["value"]
    if step.kind == "process":
        _check_process_change(step, change)
    if kind in EDITS:
        check_edit(run, step, change)
    if kind in ("result", "error") and step.is_wire:
        _check_the_provider_takes(run, step, value)
    if kind == "result":
        _check_mcp_result(run, step, value)
        return ValueChange(kind=kind, value=fit_result(step, value))
    if kind == "args" and not tag_of(recorded := step.args_tree):
        if step.kind == "tool" and (strange := [name for name in value if name not in recorded]):
            raise RunopsyError(
                f"Step {step.index} ({step.name}) has no argument {strange[0]!r}; "
                f"it has {', '.join(recorded) or 'none'}."
            )
        return ValueChange(kind=kind, value=shaped_like(recorded, value))
    if change["kind"] == "file":
        return {**change, "path": _inside_workspace(run, change["path"])}
    return change


def _inside_workspace(run: Run, given: str) -> str:
    start = run.notes.get(sessions.NOTE, {})
    root, agent = run.header.workspace or start.get("cwd"), BY_NAME.get(run.coding_agent or start.get("agent", ""))
    folder, name = posixpath.split(posixpath.expanduser(given))
    for own in (posixpath.join(it, name) for it in (folder, posixpath.realpath(folder)) if posixpath.isabs(folder)):
        if agent and agent.reads_as_instructions(own):
            return own
    if root is None:
        raise RunopsyError(f"Run {run.id} has no workspace, so no file can be changed; record it with one.")
    path = posixpath.relpath(posixpath.join(root, given), root)
    if path == "." or path.split("/")[0] == "..":
        raise RunopsyError(f"{given} is not a file inside the workspace {root}; name one that is.")
    return path
