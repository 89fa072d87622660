"""What may differ between two runs: what `runopsy.toml` names, and more behind the gateway, where no clock is replayed.

docs/gateway.md lists the gateway's rules. They all only find a request's place in the prefix.
"""

import functools
import re
from collections.abc import Iterable, Iterator

import orjson

from runopsy_adapter.wire.editing import is_the_models
from runopsy_adapter.wire.shape import history_key
from runopsy_core.run.identity import Difference, canonical
from runopsy_core.settings import Settings
from runopsy_core.store.prefix_cache import history_key_of, shared_length
from runopsy_core.values.trees import Tree, map_strings

OF_THE_SESSION = frozenset(
    {"metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key", "session_id", "user_prompt_id"}
)
"""Fields of a model request that the model is not shown."""
_OF_AN_ITEM = frozenset({"id", "cache_control", "internal_chat_message_metadata_passthrough"})
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*\.?"
_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_SURROUNDINGS = re.compile(
    rf"\b{_WEEKDAY}(?:20\d\d[-/]\d\d?[-/]\d\d?(?!\d)|\d\d?[/.]\d\d?[/.]20\d\d\b"
    rf"|(?:\d\d? )?{_MONTH} (?:\d\d?,? )?20\d\d\b|{_MONTH} +\d\d?(?= \d\d:))|<timezone>[^<]*</timezone>"
    r"|(?:\n[│ ]*[├└]───.*)+"
)
"""The date, and a drawing of the folder, which shows our store and the caches that a fork is not given."""
_NOISE = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
    r"|\d\d?:\d\d:\d\d(?:\.\d+)?(?: ?[AP]M)?|(?<!\d)(?:1[6-9]|2\d)\d{8}(?:\d{3})?(?!\d)"
    r"|(?<![0-9a-z])(?=[0-9a-f]*[a-f])(?=[0-9a-f]*\d)[0-9a-f]{16,}\b|\bcch=[0-9a-f]+"
)
"""UUIDs, times of day, Unix times, and long hexadecimal ids."""
_NOTICE = re.compile(
    r"\s*<(system-reminder|task-notification|subagent_notification|command_sessions)>.*</\1>\s*", re.DOTALL
)
"""What a coding agent tells the model of its own accord, and at a moment that timing decides."""
_SKILL = re.compile(r"<skill>.{0,4000}?</skill>", re.DOTALL)
_QUOTED_NAMES = re.compile(r"'[\w:.-]{1,100}'(?:, '[\w:.-]{1,100}')+")


VARIES = "varies"
"""The setting under [replay], and the note in which a replay keeps it."""
_WORDS = re.compile(r"\w+|\W")
_NAMES_A_RUN = re.compile(r"(?i)(?:^|_)(?:p?pid|port|nonce)$")


class Varying:
    """The user's patterns for what is new in every run, such as a process number in a prompt."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = [re.compile(pattern) for pattern in patterns]

    @classmethod
    def of(cls, settings: Settings) -> "Varying":
        try:
            return cls(settings.strings("replay", VARIES))
        except re.error as error:
            raise settings.problem(f"the `{VARIES}` pattern {error.pattern!r} is not valid ({error})") from None

    def masked(self, text: str) -> str:
        for pattern in self.patterns:
            text = pattern.sub(lambda found: "<varies>" if found[0] else "", text)
        return text

    def tree(self, tree: Tree, key: str = "") -> Tree:
        """A pattern may also match a whole field, written as `name: value`."""
        if not self.patterns:
            return tree
        if type(tree) is list:
            return [self.tree(item, key) for item in tree]
        if type(tree) is dict:
            return {name: self.tree(item, name) for name, item in tree.items()}
        if any(pattern.fullmatch(f"{key}: {tree}") for pattern in self.patterns):
            return "<varies>"
        return self.masked(tree) if type(tree) is str else tree


def with_offer(found: Difference) -> str:
    """The difference and, if it lies in one number or id, the line that lets that vary."""
    pattern = _pattern_for(found)
    offer = f"; if that is new in every run, add `{VARIES} = ['{pattern}']` under [replay] in runopsy.toml"
    return f"{found}{offer if pattern else ''}"


def _pattern_for(found: Difference) -> str | None:
    key = found.field.rpartition(".")[2].partition("[")[0]
    if type(found.recorded) is type(found.live) is int:
        return rf"{key}: \d+" if _NAMES_A_RUN.search(key) else None
    if not (type(found.recorded) is type(found.live) is str):
        return None
    olds, news = _WORDS.findall(found.recorded), _WORDS.findall(found.live)
    places = [place for place, pair in enumerate(zip(olds, news, strict=False)) if pair[0] != pair[1]]
    if len(olds) != len(news) or not places or not any(map(str.isdigit, both := olds[places[0]] + news[places[0]])):
        return None
    value = r"\d+" if both.isdigit() else r"\w+"
    if len(olds) == 1:
        return f"{key}: {value}" if key.isidentifier() else None
    before = re.search(r"[^\W\d]+\W{1,4}$", "".join(olds[max(places[0] - 5, 0) : places[0]]))
    after = re.match(r"\W{1,4}[^\W\d]+", "".join(olds[places[0] + 1 : places[0] + 6]))
    if not (before or after):
        return None
    text = re.escape((before or after or [""])[0]).replace("\\ ", " ").replace("\\\n", r"\n").replace("'", r"\x27")
    return text + value if before else value + text


def differences(recorded: Tree, live: Tree, path: str = "") -> Iterator[Difference]:
    """Every part in which two requests differ."""
    if recorded == live:
        return
    if type(recorded) is type(live) is dict and recorded.keys() == live.keys():
        for key in recorded:
            yield from differences(recorded[key], live[key], f"{path}.{key}".lstrip("."))
    elif type(recorded) is type(live) is list and len(recorded) == len(live):
        for index, pair in enumerate(zip(recorded, live, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    else:
        yield Difference(path, recorded, live)


def steady(kind: str, args: Tree) -> Tree:
    if not isinstance(args, dict):
        return args
    if kind == "model":
        shown = {key: value for key, value in args.items() if key not in OF_THE_SESSION}
        if isinstance(items := shown.get(history_key(args)), list):
            shown[history_key(args)] = _without_notices(items)
        if isinstance(shown.get("tools"), list):
            shown["tools"] = sorted(_choices_sorted(shown["tools"]), key=lambda tool: orjson.dumps(tool)[:200])
        return _steady(canonical(kind, shown), _OF_AN_ITEM)
    if str(args.get("url")).endswith(("/git-receive-pack", "/git-upload-pack")):
        return {"url": args["url"]}  # A commit that is made again has another time, and so another id.
    return _steady(args, frozenset())


def place_in_conversation(kind: str, args: Tree) -> int:
    items = args.get(history_key(args)) if kind == "model" and isinstance(args, dict) else None
    return sum(isinstance(item, dict) and is_the_models(item) for item in items) if isinstance(items, list) else 0


def _choices_sorted(tools: Tree) -> Tree:
    """A tool may offer a choice, such as of skills, in whatever order the files for it were found."""
    if type(tools) is str:
        return _QUOTED_NAMES.sub(lambda names: ", ".join(sorted(names[0].split(", "))), tools)
    if type(tools) is list:
        return list(map(_choices_sorted, tools))
    if type(tools) is not dict:
        return tools
    fields = {key: _choices_sorted(value) for key, value in tools.items()}
    if type(fields.get("enum")) is list:
        fields["enum"].sort(key=str)
    return fields


def _without_notices(items: list[Tree]) -> list[Tree]:
    """Those before the model's first turn hold the project's instructions, and stay."""
    kept, has_spoken = [], False
    for item in items:
        is_own = isinstance(item, dict) and is_the_models(item)
        has_spoken = has_spoken or is_own
        content = item.get("content") if has_spoken and not is_own and isinstance(item, dict) else None
        if not (content and isinstance(content, str | list)):
            kept.append(item)
            continue
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if rest := [it for it in blocks if not (isinstance(it, dict) and _NOTICE.fullmatch(str(it.get("text"))))]:
            kept.append({**item, "content": rest})
    return kept


def _steady(tree: Tree, dropped: frozenset[str]) -> Tree:
    if type(tree) is str:
        return masked(tree)
    if type(tree) is list:
        return [_steady(item, dropped) for item in tree]
    if type(tree) is not dict:
        return tree
    is_item = "type" in tree or "role" in tree
    return {key: _steady(item, dropped) for key, item in tree.items() if not (is_item and key in dropped)}


@functools.lru_cache(1 << 14)
def masked(text: str) -> str:
    if len(skills := _SKILL.findall(text)) > 1:
        text = _SKILL.sub("", text) + "".join(sorted(skills))
    return _NOISE.sub("<varies>", _SURROUNDINGS.sub("<varies>", text))


class RecordedSurroundings:
    """A prompt that gave the model the date gives it the recorded one, even in a fork that is made on a later day."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}
        self._read: tuple[list[Tree], list[Tree]] = ([], [])

    def learn(self, live: Tree, recorded: Tree) -> None:
        """The two are alike once they are steadied. The messages that the last two had are not read again."""
        if (key := history_key_of(live)) and key == history_key_of(recorded):
            earlier, self._read = self._read, (live[key], recorded[key])
            known = min(map(shared_length, earlier, self._read))
            live, recorded = ({**tree, key: tree[key][known:]} for tree in (live, recorded))
        self._learn(live, recorded)

    def _learn(self, live: Tree, recorded: Tree) -> None:
        if type(live) is not type(recorded) or live == recorded:
            return
        if type(live) is dict:
            for key in (live.keys() & recorded.keys()) - OF_THE_SESSION - _OF_AN_ITEM:
                self._learn(live[key], recorded[key])
        elif type(live) is list:
            for pair in zip(live, recorded, strict=False):
                self._learn(*pair)
        elif type(live) is str and (then := _SURROUNDINGS.findall(recorded)) != _SURROUNDINGS.findall(live):
            self._texts[live] = _SURROUNDINGS.sub(lambda now: then.pop(0) if then else now[0], live)

    def put_back(self, args: Tree) -> Tree:
        return map_strings(args, lambda text: self._texts.get(text, text)) if self._texts else args
