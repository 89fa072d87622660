"""Claude Code's transcripts: one line for each block of a reply, each prompt and each result."""

from collections import OrderedDict
from collections.abc import Iterator
from functools import partial
from typing import Any

from runopsy_adapter.importers.dialogue import Dialogue
from runopsy_adapter.importers.history import History
from runopsy_adapter.importers.sources import Source
from runopsy_adapter.importers.trace import Tokens, Trace, Transcript, digest, seconds
from runopsy_adapter.wire.conversation import Json, Message, read_message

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


def read(source: Source) -> Iterator[Trace]:
    yield Trace("", source, partial(_write, source))


def _write(source: Source, transcript: Transcript) -> None:
    session = _Session(transcript)
    transcript.each(source, session.read)
    for dialogue in (session.main, *session.inner.values()):
        dialogue.close()


def _remember(recent: "OrderedDict[Any, Any]", key: Any, value: Any) -> None:
    recent[key] = value
    if len(recent) > _REMEMBERED:
        recent.popitem(last=False)


class _Session:
    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.main = Dialogue(transcript)
        self.inner: dict[Any, Dialogue] = {}
        """By the id of the call that started it, each sub-agent's conversation that this file holds."""
        self._tasks: dict[Any, tuple[int, Any]] = {}
        """By id, each call that starts a sub-agent: its step and prompt."""
        self._is_sub_agent: bool | None = None
        self._seen: OrderedDict[str, None] = OrderedDict()
        self._side_lines: OrderedDict[Any, Dialogue] = OrderedDict()
        self._before_prompts: OrderedDict[Any, History] = OrderedDict()

    def read(self, line: Json) -> None:
        if line.get("subtype") == "compact_boundary":
            self._dialogue(line).restart()
        elif line.get("type") in ("user", "assistant"):
            if self._is_sub_agent is None:
                self._is_sub_agent = bool(line.get("isSidechain"))
            if not self._is_repeat(line):
                self.transcript.set_time(seconds(line.get("timestamp")))
                self._read_message(line, self._dialogue(line))
        elif line.get("parentUuid") in self._side_lines:
            self._dialogue(line)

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
        for message in read_message({"role": line["type"], **raw}):
            if message.role == "tool":
                self._answer(line, message, dialogue)
            elif message.role != "assistant":
                self._prompt(line, message, dialogue)
            elif raw.get("model") == "<synthetic>":  # The program's own words, such as an API error.
                dialogue.tell(message)
            else:
                dialogue.model = raw.get("model")
                steps = dialogue.reply(message, Tokens.of(raw.get("usage")), key=raw.get("id"))
                for ask, step in zip(message.asks, steps, strict=True):
                    if ask.name in ("Agent", "Task"):
                        self._tasks[ask.id] = step, ask.arguments.get("prompt")

    def _prompt(self, line: Json, message: Message, dialogue: Dialogue) -> None:
        # A second prompt under one parent is a rewind: the model no longer sees what came between.
        parent = line.get("parentUuid")
        if parent in self._before_prompts:
            dialogue.restart(self._before_prompts[parent])
        elif parent:
            _remember(self._before_prompts, parent, dialogue.history)
        dialogue.tell(message)

    def _answer(self, line: Json, message: Message, dialogue: Dialogue) -> None:
        rejected = line.get("toolUseResult") == "User rejected tool use" or str(message.content).startswith(_REFUSALS)
        dialogue.answer(message, refused=message.failed and rejected)
        if message.answers in self._tasks and message.answers not in self.inner and not message.failed:
            step = self._tasks.pop(message.answers)[0]
            self.transcript.gap("sub-agents' own calls are in files of their own, agent-<id>.jsonl", step)
