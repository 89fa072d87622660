"""Replaces known phrases word for word, so that a value is found however it is cased, punctuated or escaped."""

import itertools
import json
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from runopsy_core.secrets.redaction import Redactor, Span
from runopsy_core.values.trees import TAG, Tree

Phrase = tuple[str, ...]
"""Words in lower case, which match in any case; or one word with capitals, which matches only so."""

MAX_PHRASE_WORDS = 24
_MAX_GAP = 6
_TOKEN = re.compile(
    r"\\[nrt]|%[0-7][0-9A-Fa-f]"
    r"|((?>(?:[^\W_]++|\\{1,8}+u[0-9a-f]{4}|%[C-Fc-f][0-9A-Fa-f](?:%[89ABab][0-9A-Fa-f])+)+))"
)
_WORDS_APART = bytes(byte if chr(byte).isalnum() else ord(" ") for byte in range(256)).lower()
_BACKSLASHES = re.compile(r"\\+")
"""JSON inside JSON doubles them."""
_STRUCTURE = frozenset({TAG, "type", "cls", "zone", "encoding", "at", "line", "traceback", "factory", "unset"})
"""The keys of a tagged tree that hold no data."""
_WINDOW_CHARS = 2048
_BETWEEN_WORDS = re.compile(r"[^\w\\%]")
"""Not inside a word, nor inside an escape."""


def windows(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    while start < len(text):
        found = _BETWEEN_WORDS.search(text, start + _WINDOW_CHARS)
        end = found.start() if found else len(text)
        yield start, end
        start = end


def bytea_text(text: str) -> str | None:
    """What Postgres spells in hexadecimal, a character a byte."""
    is_bytea = text.startswith("\\x") and re.fullmatch(r"(?>(?:[\da-f]{2})+)", text[2:])
    return bytes.fromhex(text[2:]).decode("latin-1") if is_bytea else None


def _decoded(raw: str) -> str:
    if "\\" in raw:
        raw = json.loads(_BACKSLASHES.sub(r"\\", f'"{raw}"'))
    return unquote(raw)


def _spelled_like(raw: str, word: str, new: str) -> str:
    cased = "".join(b.upper() if a.isupper() else b for a, b in zip(word, new, strict=False))
    if escape := _BACKSLASHES.search(raw):
        return json.dumps(cased)[1:-1].replace("\\", escape[0])
    return quote(cased, errors="replace") if "%" in raw else cased


def fold(word: str) -> str:
    """Lower case, with the length kept."""
    return word.lower() if word.isascii() else "".join(char.lower()[0] for char in word)


def words_of(text: str) -> list[str]:
    return [_decoded(raw) for raw in _TOKEN.findall(text) if raw]


def is_unspaced(word: str) -> bool:
    """Of a script that sets no spaces round a name."""
    return len(word) > 1 and all("\u2e80" <= char <= "\ud7ff" for char in word)


class Substitution(Redactor):
    """A redactor, so that text which arrived in pieces is joined in the one way."""

    def __init__(self, table: dict[Phrase, Phrase]) -> None:
        super().__init__()
        self.table = table
        lengths: dict[str, set[int]] = {}
        for phrase in table:
            lengths.setdefault(fold(phrase[0]), set()).add(len(phrase))
        self._lengths = {word: sorted(found, reverse=True) for word, found in lengths.items()}
        unspaced = sorted((phrase[0] for phrase in table if is_unspaced("".join(phrase)) and not phrase[1:]), key=len)
        self._unspaced = re.compile("|".join(reversed(unspaced))) if unspaced else None

    def matches(self, text: str) -> Iterator[tuple[Phrase, list[Span]]]:
        done = 0
        for start, end in windows(text) if self.table else ():
            if done < end and self._may_begin_in(text[start:end]):
                for phrase, spans in self._matches_from(text, max(start, done), end):
                    done = spans[-1][1]
                    yield phrase, spans

    def _may_begin_in(self, window: str) -> bool:
        if not window.isascii() or "\\" in window or "%" in window:
            return True
        return not self._lengths.keys().isdisjoint(window.encode().translate(_WORDS_APART).decode().split())

    def _matches_from(self, text: str, start: int, end: int) -> Iterator[tuple[Phrase, list[Span]]]:
        """Those that begin before `end`. The last may reach past it."""
        tokens = [match for match in _TOKEN.finditer(text, start, end) if match[1]]
        count = len(tokens)
        tokens += itertools.islice((match for match in _TOKEN.finditer(text, end) if match[1]), MAX_PHRASE_WORDS)
        words = [_decoded(match[1]) for match in tokens]
        folded, at = list(map(fold, words)), 0
        while at < count:
            step = 1
            for length in self._lengths.get(folded[at], ()):
                phrase, run = tuple(folded[at : at + length]), tokens[at : at + length]
                phrase = (words[at],) if length == 1 and phrase not in self.table else phrase
                near = (b.start() - a.end() <= _MAX_GAP for a, b in itertools.pairwise(run))
                if phrase in self.table and all(near):
                    parts = zip(run, words[at : at + length], self.table[phrase], strict=False)
                    yield phrase, [(*raw.span(), _spelled_like(raw[0], word, new)) for raw, word, new in parts]
                    step = len(phrase)
                    break
            else:
                if self._unspaced and (found := self._unspaced.findall(words[at])):
                    new = self._unspaced.sub(lambda name: self.table[name[0],][0], words[at])
                    yield (found[0],), [(*tokens[at].span(), _spelled_like(tokens[at][0], words[at], new))]
            at += step

    def spans(self, text: str, *, by_context: bool = True) -> list[Span]:
        return [span for _, spans in self.matches(text) for span in spans]

    def tree(self, tree: Tree) -> Tree:
        if type(tree) is str:
            inner = bytea_text(tree)
            return self.text(tree) if inner is None else "\\x" + self.text(inner).encode("latin-1", "replace").hex()
        if type(tree) is int:
            return int(self.table[str(tree),][0]) if tree > 9999 and (str(tree),) in self.table else tree
        if type(tree) is list:
            return [self.tree(item) for item in tree]
        if type(tree) is not dict:
            return tree
        if TAG in tree:
            return {key: item if key in _STRUCTURE else self.tree(item) for key, item in self.join_stream(tree).items()}
        # A key like `first_name` is the program's word; one like an email address is data.
        return {
            key if key.isidentifier() and key.islower() and not any(map(str.isdigit, key)) else self.text(key): (
                self.tree(item)
            )
            for key, item in tree.items()
        }
