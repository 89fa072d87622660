"""SWE-agent's and mini-swe-agent's trajectories."""

import re
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignRun, ForeignTrace, Tokens
from runopsy_adapter.wire.conversation import ChatMessage, Json, ToolCall, embedded, read_ask, read_message
from runopsy_core.errors import RunopsyError

_HARNESS_COMMANDS = re.compile(
    r"open|goto|scroll_(?:up|down)|create|edit|insert|append|submit|find_file|search_(?:dir|file)|set_cursors"
    r"|str_replace_editor|filemap|exit_\w+"
)
_REFUSED_EDIT = "Your proposed edit has introduced new syntax error"
_FENCED = re.compile(r"```(?:bash|mswea_bash_command)[ \t]*\r?\n(.*?)(\n```|\Z)", re.DOTALL)
_RETURN_CODE = re.compile(r"<returncode>(-?\d+)</returncode>")


def _is_mini(record: Json) -> bool:
    info = record.get("info")
    named = str(record.get("trajectory_format")).startswith("mini-swe-agent")
    return named or ("messages" in record and isinstance(info, dict) and "model_stats" in info)


def recognises(record: Any) -> bool:
    if not isinstance(record, dict):
        return False
    steps = record.get("trajectory")
    acts = isinstance(steps, list) and any(isinstance(step, dict) and "action" in step for step in steps[:1])
    return acts or record.keys() >= {"trajectory", "environment"} or _is_mini(record)


def read(source: Source) -> Iterator[ForeignTrace]:
    for number, record in enumerate(source, 1):
        if not recognises(record):
            raise RunopsyError(f"Record {number} of {source.path} is no trajectory, as the others are; remove it.")
        yield ForeignTrace(str(record.get("instance_id") or ""), [record], partial(_write, record))


def _write(record: Json, transcript: ForeignRun) -> None:
    dialogue, info = Dialogue(transcript), record.get("info") or {}
    config = embedded(record.get("replay_config"))
    model = (config.get("agent") or {}) if isinstance(config, dict) else (info.get("config") or {})
    model = model.get("model") or {}
    dialogue.model = model.get("name") or model.get("model_name")
    if _is_mini(record):
        transcript.each(record.get("messages") or (), partial(_read_mini, dialogue), "message")
    else:
        _read_trajectory(record, dialogue)
    dialogue.close()
    if ending := info.get("exit_status"):
        transcript.status = "ok" if str(ending).lower() == "submitted" else "failed"
    transcript.output = info.get("submission") or transcript.output


def _read_trajectory(record: Json, dialogue: Dialogue) -> None:
    """`trajectory` has what ran; `history` adds the opening messages, and the calls as the model made them."""
    replies: dict[str, deque[Json]] = {}

    def sort(entry: Json) -> None:
        if entry["role"] == "assistant" and not entry.get("is_demo"):
            replies.setdefault((entry.get("action") or "").strip(), deque()).append(entry)
        elif not replies:
            dialogue.tell(read_message({"role": entry["role"].replace("tool", "user"), "content": entry["content"]})[0])

    def read_step(step: Json) -> None:
        action = (step["action"] or "").strip()
        entry = replies[action].popleft() if replies.get(action) else step
        asks = tuple(map(read_ask, entry.get("tool_calls") or ()))
        shell = False
        if action and not asks:
            name = action.split(None, 1)[0]
            asks, shell = (ToolCall(None, name, {"command": action}),), not _HARNESS_COMMANDS.fullmatch(name)
        dialogue.reply(ChatMessage("assistant", step.get("response") or step.get("thought"), asks), shell=shell)
        observation = step["observation"]
        if asks:
            dialogue.answer(ChatMessage("tool", observation, failed=str(observation).startswith(_REFUSED_EDIT)))
        elif observation:
            dialogue.tell(ChatMessage("user", observation))

    dialogue.transcript.each(record.get("history") or (), sort, "message")
    if not record.get("history"):
        dialogue.transcript.gap("the trace does not hold the task or the system prompt")
    dialogue.transcript.each(record["trajectory"] or (), read_step, "step")


def _read_mini(dialogue: Dialogue, item: Json) -> None:
    extra = item.get("extra") or {}
    if isinstance(extra.get("timestamp"), float):
        dialogue.transcript.set_time(extra["timestamp"])
    for message in read_message(item):
        if message.role == "assistant":
            response = extra.get("response")
            usage = (response if isinstance(response, dict) else item).get("usage")
            dialogue.reply(message._replace(asks=message.asks or _commands(message, extra)), Tokens.of(usage))
        elif message.role == "exit":
            if extra.get("exit_status") == "Submitted" and dialogue.awaits():
                dialogue.answer(ChatMessage("tool", message.content))
        elif message.role == "tool" or (message.role == "user" and dialogue.awaits()):
            shown = _RETURN_CODE.search(str(message.content))
            code = extra.get("returncode", shown and int(shown[1]))
            refused = extra.get("interrupt_type") == "UserRejection"
            dialogue.answer(message._replace(role="tool", failed=bool(code)), refused=refused)
        else:
            dialogue.tell(message)


def _commands(message: ChatMessage, extra: Json) -> tuple[ToolCall, ...]:
    """Version 2 lists what it ran. Version 1 ran a reply's fenced block, provided that there was just one."""
    if "actions" in extra:
        return tuple(ToolCall(None, "bash", {"command": action["command"]}) for action in extra["actions"])
    blocks = [command.strip() for command, closed in _FENCED.findall(message.content) if closed]
    return (ToolCall(None, "bash", {"command": blocks[0]}),) if len(blocks) == 1 else ()
