"""Claude Code's transcripts: one line for each block of a reply, each prompt and each result."""

from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers import sessions
from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.history import History
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import ForeignRun, ForeignTrace, Tokens, digest, seconds
from runopsy_adapter.wire.conversation import ChatMessage, Json, read_message

_REFUSALS = (
    "The user doesn't want to proceed with this tool use",
    "The user doesn't want to take this action",
    "Permission to use ",
    "Claude requested permissions to ",
)
_REMEMBERED = 50_000


def recognises(record: Any) -> bool:
    if not isinstance(record, dict) or record.get("type") not in ("user", "assistant"):
        return False
    return isinstance(record.get("message"), dict)


def read(source: Source) -> Iterator[ForeignTrace]:
    yield ForeignTrace("", source, partial(_write, source))


def _write(source: Source, transcript: ForeignRun) -> None:
    session = _Session(transcript)
    transcript.each(source, session.read)
    transcript.note(sessions.NOTE, session.start)
    for dialogue in (session.main, *session.inner.values()):
        dialogue.close()


def _remember(recent: "OrderedDict[Any, Any]", key: Any, value: Any) -> None:
    recent[key] = value
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)


class _Session:
    def __init__(self, transcript: ForeignRun) -> None:
        self.transcript = transcript
        self.start = sessions.SessionStart(agent="claude")
        self.main = Dialogue(transcript)
        self.inner: dict[Any, Dialogue] = {}
        """By the id of the call that started it, each sub-agent's conversation that this file holds."""
        self._tasks: dict[Any, tuple[int, Any]] = {}
        """By id, each call that starts a sub-agent: its step and prompt."""
        self._is_sub_agent: bool | None = None
        self._seen: OrderedDict[str, None] = OrderedDict()
        self._side_lines: OrderedDict[Any, Dialogue] = OrderedDict()
        self._after: OrderedDict[tuple[Dialogue, Any], History] = OrderedDict()
        """The conversation as it was after a line. A rewind makes such a line the parent of a new prompt."""
        self._said_before: OrderedDict[Any, Any] = OrderedDict()
        """For a line that is no message, such as a hook's, the message that it follows."""
        self._latest: dict[Dialogue, Json] = {}

    def read(self, line: Json) -> None:
        sessions.learn_start(self.start, line)
        if line.get("subtype") == "compact_boundary":
            self._dialogue(line).restart()
        elif line.get("type") in ("user", "assistant"):
            if self._is_sub_agent is None:
                self._is_sub_agent = bool(line.get("isSidechain"))
            if not self._is_repeat(line):
                self.transcript.set_time(seconds(line.get("timestamp")))
                self._read_message(line, self._dialogue(line))
        elif line.get("uuid"):
            _remember(self._said_before, line["uuid"], self._parent(line))
            if line.get("parentUuid") in self._side_lines:
                self._dialogue(line)

    def _parent(self, line: Json) -> Any:
        return self._said_before.get(line.get("parentUuid"), line.get("parentUuid"))

    def _is_repeat(self, line: Json) -> bool:
        """A resumed or compacted session writes earlier lines again."""
        if not line.get("uuid"):
            return False
        key = digest([line["uuid"], line["message"]])
        known = key in self._seen
        _remember(self._seen, key, None)
        return known

    def _dialogue(self, line: Json) -> Dialogue:
        """Older versions, and `--output-format stream-json`, put sub-agents' lines among the others."""
        task = line.get("parent_tool_use_id")
        if not task and (self._is_sub_agent is not False or not line.get("isSidechain")):
            return self.main
        dialogue = self._side_lines.get(line.get("parentUuid")) or self.inner.get(task)
        if dialogue is None:
            if not task and "message" in line:
                prompt = read_message({"role": "user", **line["message"]})[0].content
                tasks = (key for key, (_, given) in self._tasks.items() if given == prompt and key not in self.inner)
                task = next(tasks, None)
            step = self._tasks.get(task, (None,))[0]
            dialogue = self.inner[task or object()] = Dialogue(self.transcript, step)
        _remember(self._side_lines, line.get("uuid") or "", dialogue)
        return dialogue

    def _read_message(self, line: Json, dialogue: Dialogue) -> None:
        raw = line["message"]
        messages = read_message({"role": line["type"], **raw})
        if all(message.role != "tool" for message in messages):
            self._follow_parent(line, dialogue)
        self._latest[dialogue] = line
        for message in messages:
            if message.role == "tool":
                self._answer(line, message, dialogue)
            elif message.role != "assistant" or raw.get("model") == "<synthetic>":
                dialogue.tell(message)
            else:
                dialogue.model = raw.get("model")
                steps = dialogue.reply(message, Tokens.of(raw.get("usage")), key=raw.get("id"))
                for ask, step in zip(message.asks, steps, strict=True):
                    if ask.name in ("Agent", "Task"):
                        self._tasks[ask.id] = step, ask.arguments.get("prompt")

    def _follow_parent(self, line: Json, dialogue: Dialogue) -> None:
        """A prompt under an earlier line is a rewind: the model no longer sees what came between."""
        latest, parent = self._latest.get(dialogue), self._parent(line)
        if latest is None or "parentUuid" not in line:
            return
        if line["type"] == "assistant":
            if latest["type"] == "user" and not dialogue.is_replying(line["message"].get("id")):
                _remember(self._after, (dialogue, latest.get("uuid")), dialogue.history)
            return
        _remember(self._after, (dialogue, latest.get("uuid")), dialogue.history)
        if parent is None and latest.get("parentUuid") and not line.get("isCompactSummary"):
            dialogue.restart()
        elif parent and (dialogue, parent) in self._after:
            dialogue.restart(self._after[dialogue, parent])
        elif parent:
            _remember(self._after, (dialogue, parent), dialogue.history)

    def _answer(self, line: Json, message: ChatMessage, dialogue: Dialogue) -> None:
        rejected = line.get("toolUseResult") == "User rejected tool use" or str(message.content).startswith(_REFUSALS)
        dialogue.answer(message, refused=message.failed and rejected)
        if message.answers in self._tasks and message.answers not in self.inner and not message.failed:
            step = self._tasks.pop(message.answers)[0]
            self.transcript.gap("sub-agents' own calls are in files of their own, agent-<id>.jsonl", step)
