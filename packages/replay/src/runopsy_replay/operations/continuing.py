"""How a fork starts when not as recorded: through later turns, or with the user's agent or program over an import."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path
from typing import Any

from runopsy_adapter import wire
from runopsy_adapter.gateway.choosing import needs_gateway
from runopsy_adapter.recording.commands import is_python_alone, python_program
from runopsy_adapter.wire.conversation import INSTRUCTING, ChatMessage, Json, ToolCall, by_name, write_message
from runopsy_adapter.wire.turns import Turn, request, turns
from runopsy_adapter.wire.user_messages import latest_message
from runopsy_core.errors import RunopsyError
from runopsy_core.run.implicit import key_of
from runopsy_core.run.model import Step
from runopsy_core.run.records import CommandEntry, Entry, FunctionEntry, LaterTurn, called_function
from runopsy_core.secrets.redaction import PLACEHOLDER, PLACEHOLDERS
from runopsy_core.store.runs import Run
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, map_strings, plain
from runopsy_replay.finding.search import thread_turns
from runopsy_replay.operations.agent_source import find_agent
from runopsy_replay.routing.carrying import with_change
from runopsy_replay.routing.spec import ChangeData
from runopsy_replay.routing.wire_results import as_said

NO_RESULT = "The trace holds no result of this call; it may or may not have happened."


def following_entry(run: Run) -> Entry:
    recorded, entry = run.lineage[-1], run.entry
    if entry is None or (program := _program_of(run)) is None:
        raise RunopsyError(
            "Only the turns of a Python function, script or server can be followed; leave --follow-thread out."
        )
    if "thread" not in recorded.tags:
        raise RunopsyError(f"Run {run.id} is in no thread; call rr.tag(thread=...) in the agent, and record again.")
    later = [turn for turn in thread_turns(recorded) if turn.header.started > recorded.header.started]
    if not later:
        raise RunopsyError(f"Run {recorded.id} is the last turn of its thread; leave --follow-thread out.")
    turns = []
    for before, turn in zip([recorded, *later], later, strict=False):
        if (called := turn.entry) is None or _program_of(turn) != program or turn.status == "running":
            raise RunopsyError(
                f"The later turn {turn.id} is not a finished call of {program} with its payloads, so the "
                "thread cannot be followed; leave --follow-thread out."
            )
        args, kwargs = (called["argv"], {}) if called["kind"] == "command" else (called["args"], called["kwargs"])
        key = next((found for step in turn.steps if (found := key_of(step.about)) is not None), None)
        turns.append(LaterTurn(run=turn.id, args=args, kwargs=kwargs, after=before.output_tree, key=key))
    followed = entry.copy()
    followed["turns"] = turns
    return followed


def _program_of(run: Run) -> str | None:
    """What the turns of one thread must share. None for a run that cannot be one."""
    if (entry := run.entry) is None or run.header.gateway:
        return None
    if entry["kind"] == "command":
        return f"Python in {entry['cwd']}" if python_program([str(word) for word in plain(entry["argv"])]) else None
    return None if "handed" in entry or ("protocol" in entry and "served" not in entry) else entry["target"]


def command_entry(run: Run, step: Step, changes: list[ChangeData], command: str, here: Path) -> CommandEntry:
    """How a fork of an imported run starts the user's own program. Only a Python program's entry names a Python."""
    if run.kind != "import":
        raise RunopsyError(f"--command forks an imported run, and {run.id} has its own program; leave it out.")
    try:
        argv = shlex.split(command)
    except ValueError as error:
        raise RunopsyError(f"--command cannot be split into words ({error}); quote it as for a shell.") from None
    program = argv and shutil.which(here / argv[0] if "/" in argv[0] else argv[0])
    if not program:
        raise RunopsyError(f"There is no program {''.join(argv[:1])!r} to run; check the spelling and PATH.")
    if any(change["kind"] in ("args", "file") for change in changes):
        raise RunopsyError("A trace holds no files, and its calls' arguments are the model's; give --result instead.")
    if step.kind not in ("model", "tool"):
        raise RunopsyError(f"Step {step.index} is no part of the conversation; fork at a model or tool step.")
    if lacking := next(
        (it for it in run.steps if it.kind == "model" and it.index <= step.index and not request(it)), None
    ):
        raise RunopsyError(
            f"The trace does not hold what the model was sent at step {lacking.index}, so the program's requests "
            "cannot be told apart; export it with message content."
        )
    entry = CommandEntry(kind="command", argv=encode(argv), cwd=str(here), alone=False)
    if needs_gateway(argv):
        return entry
    is_python = re.fullmatch(r"python[\d.]*", Path(argv[0]).name)
    return {
        **entry,
        "alone": is_python_alone(argv),
        "python": os.path.abspath(program) if is_python else sys.executable,
    }


def continuing_entry(
    run: Run, step: Step, changes: list[ChangeData], agent: str | None, here: Path
) -> FunctionEntry | None:
    """How a fork at `step` starts the agent; None if it starts the run's own program.

    The entry's `handed` is the last step that the conversation stands for.
    """
    own = called_function(run.entry)
    if agent is None and (own is None or step.index > own.get("handed", 0)):
        return None
    if run.lineage[-1].kind != "import":
        raise RunopsyError(f"--agent continues an imported run, and {run.id} has its own program; leave it out.")
    # With no agent, this is a fork of a continued run, at a step of the conversation that it was given.
    agent, folder = (own["agent"], own["cwd"]) if own and agent is None else (str(agent), str(here))
    source = find_agent(agent, folder)
    given: dict[str, Tree] = {change["kind"]: change["value"] for change in changes}
    _check(run, step, given)
    said, handed = _conversation(run, step, given)
    if "system" in given:
        has_prompt = said and said[0].role in INSTRUCTING
        said = [ChatMessage("system", given["system"]), *(said[1:] if has_prompt else said)]
    written = _edited(list(map(write_message, said)), changes)
    # A named placeholder would be filled from the environment, and a trace must not be able to ask for secrets.
    messages = map_strings(encode(written), lambda text: PLACEHOLDERS.sub(PLACEHOLDER, text))
    entry = FunctionEntry(
        kind="function", target=source.target, file=source.file, args=[messages], kwargs={}, cwd=folder
    )
    return {
        **entry,
        "agent": agent,
        "path": source.path,
        "code": source.code,
        "python": sys.executable,
        "handed": handed,
    }


def _edited(messages: list[Json], changes: list[ChangeData]) -> list[Json]:
    shape, args = wire.shape_of(None), {"messages": messages}
    for change in changes:
        if change["kind"] in ("system_append", "system_replace"):
            args = with_change(shape, args, change["kind"], change["value"])
        elif change["kind"] == "message" and (message := latest_message(shape, args)):
            spoken = message.find(shape, args)
            args = message.replaced(args, spoken, change["value"]) if spoken else args
    return args["messages"]


def _check(run: Run, step: Step, given: dict[str, Tree]) -> None:
    if outer := list(run.enclosing(step)):
        raise RunopsyError(
            f"Step {step.index} is inside {outer[-1].name}, and an agent is given only the outermost conversation; "
            f"fork at step {outer[-1].index}."
        )
    if step.kind not in ("model", "tool"):
        raise RunopsyError(f"Step {step.index} is no part of the conversation; fork at a model or tool step.")
    if "args" in given:
        raise RunopsyError(
            "An imported call cannot be made again with other arguments, since only the agent calls its tools; "
            "give --result, or change the model's reply that asked for it."
        )
    if "error" in given and step.kind == "model":
        raise RunopsyError("A conversation cannot hold a model's failure; give --error to a tool step.")


def _conversation(run: Run, step: Step, given: dict[str, Tree]) -> tuple[list[ChatMessage], int]:
    bound = "result" in given or "error" in given
    if step.kind == "model":
        said, handed = request(step), step.index - 1
        if bound:
            handed = step.index
            said.append(_given_reply(step, given["result"]))
    else:
        said, handed = _up_to_tool(run, step, given, bound)
    if all(message.role in INSTRUCTING for message in said):
        raise RunopsyError(
            f"The trace does not hold the conversation before step {step.index}, so there is nothing to continue; "
            "export it with message content."
        )
    inside = (
        inner.index for outer in run.steps if outer.index <= handed for inner in run.children.get(outer.index, ())
    )
    return said, max([handed, *inside, *(inner.index for inner in run.descendants(step) if bound)])


def _given_reply(step: Step, value: Tree) -> ChatMessage:
    reply = wire.read_reply(step.about, value)
    if not reply.has_content:
        raise RunopsyError("A model step's result is its text, as in '\"Hello\"', or a message with `tool_calls`.")
    asks = tuple(ToolCall(call.id, call.name, by_name(call.arguments)) for call in reply.tool_calls)
    return ChatMessage("assistant", reply.text, asks)


def _up_to_tool(run: Run, step: Step, given: dict[str, Tree], bound: bool) -> tuple[list[ChatMessage], int]:
    """With a given result the turn stays whole. Without one it ends before the call, for the model to decide again."""
    outermost = [other for other in run.steps if other.parent is None]
    models = [n for n, other in enumerate(outermost) if other.kind == "model"]
    start = max((n for n in models if outermost[n].index < step.index), default=0)
    end = min((n for n in models if outermost[n].index > step.index), default=len(outermost))
    since: list[Turn] = turns(outermost[start:end])
    own = next(turn for turn in since if any(use.step is step for use in turn.uses))
    siblings = [use.step.index for use in own.uses if use.step]
    handed = max(siblings) if bound else step.index - 1
    said = list(since[0].context)
    for turn in since:
        turn.uses = [use for use in turn.uses if use.step and use.step.index <= handed]
        if turn.uses:
            said.append(turn.reply)
        for use in turn.uses:
            answer = use.answer or ChatMessage("tool", NO_RESULT, (), use.ask.id)
            said.append(answer._replace(content=_given_result(given)) if use.step is step else answer)
    return said, handed


def _given_result(given: dict[str, Tree]) -> Any:
    return as_said(given["error"]) if "error" in given else plain(given["result"])
