"""What every importer produces, and how that becomes a run."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import orjson
from blake3 import blake3

from runopsy_adapter.importers.history import History
from runopsy_adapter.wire.conversation import MALFORMED, ChatMessage, Json, write_message
from runopsy_core import disk
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.journal import read_ends
from runopsy_core.store.runs import Store
from runopsy_core.store.writer import JOURNAL, RunWriter, is_being_written
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree, plain, tagged

NOT_KEPT = object()
"""The result of a call that ended, when the trace does not say with what."""

_MOST_GAPS = 50
_STEPS_REMEMBERED = 2000
"""Repeats are spotted within this many steps, so that memory does not grow with the run."""
_SHELL_PARAMETERS = ("command", "cmd", "commands", "keystrokes", "script")
_SHELLS = re.compile(
    r"(?i)bash|sh|shell|terminal|local_shell|container\.exec|execute_bash|run_terminal_cmd"
    r"|(?:bash|shell|exec|execute|run_shell)_command"
)


class Tokens(NamedTuple):
    read: Any = None
    written: Any = None

    @property
    def counts(self) -> list[int]:
        return [_count(self.read), _count(self.written)]

    @classmethod
    def of(cls, usage: Any) -> "Tokens":
        """From a provider's `usage`. Anthropic counts cached input apart."""
        if not isinstance(usage, dict):
            return cls()
        counts = [usage.get(key) for key in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")]
        read = usage.get("prompt_tokens") or sum(map(_count, counts))
        return cls(read, usage.get("completion_tokens") or usage.get("output_tokens"))


def _count(value: Any) -> int:
    if not value:
        return 0
    match = re.fullmatch(r"(\d{1,15})(\.0*)?", str(value))
    return int(match[1]) if match else 0


def seconds(stamp: Any) -> float | None:
    """An ISO 8601 time, as seconds since 1970."""
    try:
        moment = datetime.fromisoformat(stamp)
    except (TypeError, ValueError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _printable(text: object) -> str:
    return str(text).encode(errors="backslashreplace").decode()


class ForeignRun:
    """Writes an imported run step by step, and keeps none of it in memory."""

    def __init__(self, writer: RunWriter) -> None:
        self.status = "unknown"
        self.output: Any = None
        self.error: Any = None
        self.count = 0
        self._writer = writer
        self._redacted_name = functools.lru_cache(256)(writer.redactor.text)
        self._last: dict[int | None, int] = {}
        self._open: dict[int, str] = {}
        self._gaps: set[str] = set()
        self._origin: float | None = None
        self._now = 0

    def set_time(self, moment: float | None) -> None:
        if moment:
            if self._origin is None:
                self._origin = moment
                self._writer.note("began", moment)
            self._now = min(max(0, round((moment - self._origin) * 1e6)), 2**62)

    def note(self, key: str, value: Tree) -> None:
        self._writer.note(key, self._writer.redactor.tree(value))

    def name(self, name: object) -> str:
        """A name as the journal may hold it."""
        return self._redacted_name(_printable(name))

    def keep(self, tree: Tree) -> Tree:
        """Store a tree, and return a small one that stands for it inside others."""
        return orjson.loads(orjson.dumps(self._writer.payload(tree)))

    def keep_message(self, message: ChatMessage) -> Tree:
        # Arguments become JSON text, inside which the rules for secret fields do not look.
        redactor = self._writer.redactor
        asks = [
            ask._replace(arguments=plain(redactor.tree(tree))) if redactor.suspects(orjson.dumps(tree)) else ask
            for ask in message.asks
            for tree in [encode(ask.arguments)]
        ]
        content = message.content
        if message.role == "tool" and not isinstance(content, str):
            content = plain(redactor.tree(encode(content)))
        return self.keep(encode(write_message(message._replace(asks=tuple(asks), content=content))))

    def begin(self, kind: str, name: str, args: Tree, parent: int | None = None, **more: Any) -> int:
        """`args` is made of what `keep` gave. `more` takes other keys of the journal's `call` event."""
        self.count += 1
        if not self.count % _STEPS_REMEMBERED:
            self._writer.forget_seen()
        name = self._open[self.count] = self.name(name)
        event = {"t": "call", "i": self.count, "k": kind, "n": name, "a": self._last.get(parent, parent or 0)}
        event |= {"t0": self._now, "args": args, "p": parent, **more}
        self._writer.write({key: value for key, value in event.items() if value is not None})
        self._last[parent] = self.count
        return self.count

    def begin_tool(self, name: str, arguments: Json, parent: int | None = None, *, shell: bool = False) -> int:
        about = None
        if shell or _SHELLS.fullmatch(name):
            about = {"shell": next((key for key in _SHELL_PARAMETERS if key in arguments), "command")}
        return self.begin("tool", name, self.keep(encode(arguments)), parent, m=about)

    def begin_model(self, name: Any, history: History, parent: int | None = None) -> int:
        return self.begin("model", name or "model", {"messages": history.tree()}, parent)

    def finish(self, index: int, status: str, result: Tree, seen: Json | None = None, ended: int | None = None) -> None:
        """`result` is what `keep` gave, and `seen` holds no secret."""
        del self._open[index]
        event = {"t": "done", "i": index, "s": status, "r": result}
        event["t1"] = self._now if ended is None else ended
        self._writer.write({**event, "f": seen} if seen else event)

    def finish_tool(self, index: int, result: Any, failed: bool = False, *, refused: bool = False) -> Tree:
        """Returns the result as stored. A call that was `refused` never ran, so its result did not happen."""
        if result is NOT_KEPT:
            self.gap(f"the trace does not hold the results of {self._open[index]}", index)
        tree = tagged("opaque", "result") if result is NOT_KEPT else self.keep(encode(result))
        seen = {"refused": True, "given": True} if refused else None
        self.finish(index, "error" if failed or refused else "ok", tree, seen)
        return tree

    def finish_model(self, index: int, reply: ChatMessage, tokens: Tokens, ended: int | None = None) -> Tree:
        """Returns the reply as stored."""
        seen: Json = {"asks": [self.name(ask.name) for ask in reply.asks]} if reply.asks else {}
        if any(tokens.counts):
            seen["tokens"] = tokens.counts
        stored = self.keep_message(reply)
        self.finish(index, "ok", stored, seen, ended)
        return stored

    @property
    def now(self) -> int:
        return self._now

    def gap(self, why: str, step: int | None = None) -> None:
        if why not in self._gaps and len(self._gaps) < _MOST_GAPS:
            self._gaps.add(why)
            self._writer.gap(_printable(why), step)

    def each(self, records: Iterable[Any], read: Callable[[Any], object], noun: str = "record") -> None:
        """Read records in turn. One that is not as its format says is a gap."""
        for number, record in enumerate(records, 1):
            try:
                read(record)
            except MALFORMED:
                self.gap(f"{noun} {number} is not as the format has it, and was not read in full")

    def end(self, gaps: list[str]) -> None:
        for index, name in self._open.items():
            self.gap(f"the trace holds no outcome of {name}", index)
        self._gaps.clear()
        for why in gaps:
            self.gap(why)
        self._writer.end(self.status, output=encode(self.output), error=encode(self.error))


class ForeignTrace(NamedTuple):
    """One run in a file."""

    title: str
    content: Iterable[Any]
    """The records that it is made of. The same records are the same run."""
    write: Callable[[ForeignRun], None]
    gaps: tuple[str, ...] = ()


def row_title(number: int) -> str:
    """The first run of a file is known by the file's name alone."""
    return f"row {number}" if number > 1 else ""


def digest(records: Iterable[Any], key: bytes | None = None) -> str:
    """The same for the same JSON, however it is laid out."""
    hasher = blake3(key=key) if key else blake3()
    for record in records:
        try:
            hasher.update(orjson.dumps(record, option=orjson.OPT_SORT_KEYS | orjson.OPT_APPEND_NEWLINE))
        except TypeError:  # A huge number, or half of a surrogate pair.
            hasher.update(json.dumps(record, sort_keys=True).encode())
    return hasher.hexdigest(16)


def is_stored(store: Store, run_id: str) -> bool:
    """Whether the run is there. What a killed import left of it is removed."""
    folder = store.run_folder(run_id)
    with contextlib.suppress(FileNotFoundError):
        if read_ends(folder / JOURNAL)[1].get("t") == "end" or is_being_written(folder):
            return True
    if folder.exists():
        with store.lock(exclusive=True):
            disk.remove_tree(folder)
    return False


@contextlib.contextmanager
def importing(store: Store, redactor: Redactor, run_id: str, title: str, format_name: str) -> Iterator[ForeignRun]:
    """A new run, which is stored whole or not at all."""
    writer = store.create_run("import", redactor, title=_printable(title), run_id=run_id, format=format_name)
    try:
        yield ForeignRun(writer)
    except BaseException:
        disk.remove_tree(writer.folder)
        raise
    finally:
        writer.close()
