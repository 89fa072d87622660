"""Finds secrets in text, trees and files. Everything written to a store passes through here.

Redacting twice changes nothing more, and a placeholder does not depend on the secret's value.
A replay, whose agent sees placeholders where the original saw secrets, therefore still matches.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import quote, quote_plus

import orjson

from runopsy_core.secrets import assignments, neighbours, shapes
from runopsy_core.secrets.markers import held_by
from runopsy_core.secrets.names import HINTS, bears_out, claim_of, is_mixed, is_random, is_stand_in
from runopsy_core.secrets.names import is_secret_field as is_secret_field
from runopsy_core.secrets.names import is_secret_variable as is_secret_variable
from runopsy_core.secrets.screen import Screen
from runopsy_core.values.trees import Tree, map_strings, tag_of

PLACEHOLDER = "[REDACTED]"
PLACEHOLDERS = re.compile(r"(?:\[|%5B)REDACTED(?:(?::|%3A)(\w+))?(?:\]|%5D)\**")
SHORTEST_SECRET = 8
"""Shorter values would be found inside ordinary words."""

_SHORT_MARKERS = (*HINTS, "cookie", "@")
_SCREENED = (*_SHORT_MARKERS, *(marker for marker in shapes.MARKERS if not any(map(marker.count, _SHORT_MARKERS))))
"""A marker that holds a shorter one need not be looked for."""
_SHORT_TEXT = 100
_MOST_LEARNED = 2000
"""Spellings. Each is looked for in all later text, so text that is full of secrets must not teach them all."""
_RULE_MARKERS = (*shapes.MARKERS, *HINTS)

Span = tuple[int, int, str]


def from_environment(tree: Tree, environment: Mapping[str, str] = os.environ) -> Tree:
    """Put back the secrets that came from environment variables, from today's environment."""

    def restored(match: re.Match[str]) -> str:
        return environment.get(match[1], match[0]) if match[1] and is_secret_variable(match[1]) else match[0]

    return map_strings(tree, lambda text: PLACEHOLDERS.sub(restored, text))


def is_masked_copy(masked: bytes, real: bytes) -> bool:
    """Whether `real` differs from a file that `Redactor.file` gave only where that is masked."""
    hidden = {*PLACEHOLDER.encode(), ord("*")}
    return len(masked) == len(real) and all(a == b or a in hidden for a, b in zip(masked, real, strict=True))


class Redactor:
    def __init__(self, patterns: Sequence[str] = (), fields: Iterable[str] = ()) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._fields = {field.lower() for field in fields}
        self._known: dict[str, str] = {}
        self._seen_variables: set[tuple[str, str]] = set()
        self.on_learn: Callable[[str, str], None] | None = None
        self.count = 0
        """Goes up with each redaction."""
        self._screen: Screen | None = None
        self.learn_environment(os.environ)

    def learn_environment(self, environment: Mapping[str, str]) -> None:
        for name, value in environment.items() - self._seen_variables:
            self._seen_variables.add((name, value))
            if is_secret_variable(name) and not os.path.exists(value):
                self.learn(value, f"[REDACTED:{name}]" if name.isidentifier() else PLACEHOLDER)

    def learn(self, secret: str, placeholder: str = PLACEHOLDER) -> None:
        """Redact this exact value from now on, wherever it turns up."""
        if len(secret) < SHORTEST_SECRET or secret in self._known or "REDACTED" in secret:
            return
        if not secret.isprintable() and "\n" not in secret:
            return
        spellings = {secret, quote(secret, safe=""), quote_plus(secret), orjson.dumps(secret).decode()[1:-1]}
        # A new dict, because other threads may be reading the old one.
        self._known = dict.fromkeys(spellings - self._known.keys(), placeholder) | self._known
        self._screen = None
        if self.on_learn:
            self.on_learn(secret, placeholder)

    def learned_after(self, count: int) -> dict[str, str]:
        """The spellings learned since `known_count` was `count`, with their placeholders, less any plain words."""
        newest_first = list(self._known.items())[: len(self._known) - count]
        return {secret: placeholder for secret, placeholder in newest_first if is_mixed(secret) or is_random(secret)}

    @property
    def known_count(self) -> int:
        return len(self._known)

    def suspects(self, json: bytes) -> bool:
        """A quick screen: False means that this JSON holds no secret."""
        screen = self._screen
        if screen is None:
            words = (*_SCREENED, *self._fields, *(secret[:12] for secret in self._known))
            self._screen = screen = Screen(word.encode().lower() for word in words)
        if self._patterns or screen.search(json.lower()):
            return True
        return len(json) >= shapes.SHORTEST_KEY_BYTES and shapes.may_hold_a_key(json)

    def spans(self, text: str, *, by_context: bool = True) -> list[Span]:
        """Where the secrets are, in order and without overlap. Without `by_context` the text is a file's."""
        # Most texts are a word or two, and the screen is quicker for those than the rules are.
        if len(text) < _SHORT_TEXT and text.isascii() and not self.suspects(text.encode()):
            return []
        lowered = text.lower()
        if len(lowered) != len(text):
            lowered = text.encode("ascii", "replace").decode().lower()
        held = held_by(lowered, _RULE_MARKERS)
        found = [(start, end, PLACEHOLDER) for start, end in shapes.find(text, held, in_file=not by_context)]
        if by_context or "\0" not in text:
            for start, end in assignments.find(text, lowered, held, in_file=not by_context):
                found.append((start, end, PLACEHOLDER))
                if by_context and len(self._known) < _MOST_LEARNED and is_random(text[start:end]):
                    self.learn(text[start:end])
        for secret, placeholder in self._known.items():
            start = text.find(secret)
            while start >= 0:
                found.append((start, start + len(secret), placeholder))
                start = text.find(secret, start + len(secret))
        for own in self._patterns:
            found += [(*m.span(), PLACEHOLDER) for m in own.finditer(text) if m[0] and "REDACTED" not in m[0]]
        merged: list[Span] = []
        for start, end, placeholder in sorted(found, key=lambda span: (span[0], span[2] == PLACEHOLDER)):
            if merged and start < merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]), merged[-1][2])
            else:
                merged.append((start, end, placeholder))
        return merged

    def text(self, text: str) -> str:
        return self.pieces([text])[0]

    def pieces(self, pieces: list[str]) -> list[str]:
        """Redact text that arrived in pieces. A secret's placeholder lands in the piece where it began."""
        whole = "".join(pieces)
        spans = self.spans(whole)[::-1]
        if not spans:
            return pieces
        self.count += 1
        result, position, end = [], 0, 0
        for piece in pieces:
            end += len(piece)
            parts = []
            while spans and spans[-1][0] < end:
                start, stop, placeholder = spans.pop()
                parts += [whole[position:start], placeholder]
                position = stop
            result.append("".join(parts) + whole[position:end])
            position = max(position, end)
        return result

    def hides_field(self, name: str, value: Tree) -> bool:
        if type(value) not in (str, int) or value == "":
            return False
        if name.lower() in self._fields:
            return True
        if type(value) is not str or PLACEHOLDERS.search(value):
            return False
        if not (claim := claim_of(name)):
            return False
        # A bare "token" is as often a word of a model's output.
        is_token = name == "token" and len(value) >= 16 and " " not in value
        return is_secret_field(name) or is_token or bears_out(claim, value)

    def field(self, value: Tree) -> str:
        """The placeholder for a secret field's value, which is looked for elsewhere too if it is random enough."""
        self.count += 1
        text = str(value)
        if not text.isalpha():
            self.learn(text)
        return self._known.get(text, PLACEHOLDER)

    def tree(self, tree: Tree) -> Tree:
        if type(tree) is str:
            return self.text(tree)
        if type(tree) is list:
            return [self.tree(item) for item in self.in_list(tree)]
        if type(tree) is not dict:
            return tree
        return {
            self.text(key) if len(key) >= SHORTEST_SECRET else key: (
                self.field(item) if self.hides_field(key, item) else self.tree(item)
            )
            for key, item in self.in_object(tree).items()
        }

    def join_stream(self, tree: dict[str, Tree]) -> dict[str, Tree]:
        """A generator's text items are one text, and a secret may lie across them."""
        if tag_of(tree) == "stream" and all(type(item) is str for item in tree["v"]):
            return {**tree, "v": self.pieces(tree["v"])}
        return tree

    def in_object(self, tree: dict[str, Tree]) -> dict[str, Tree]:
        """The object without the secrets that only show when its fields are read together."""
        if "value" in tree or "Value" in tree or "sql" in tree:
            return neighbours.in_object(tree, self._hide)
        if "command" in tree and "input" in tree:
            return neighbours.in_input(tree, self.field)
        if "db" in tree and ("command" in tree or "commands" in tree):
            return neighbours.in_commands(tree, self._under_key)
        return self.join_stream(tree)

    def in_reply(self, args: Tree, reply: Tree) -> Tree:
        """A Redis reply without the secrets that its command's keys name."""
        return neighbours.in_reply(args, reply, self._under_key)

    def _under_key(self, key: str, value: str) -> str:
        """Any part of a key such as `stripe:api_key` may name a secret."""
        names = (key, *key.split(":")) if " " not in key and len(key) < 200 else ()
        is_secret = any(self.hides_field(name, value) for name in names)
        return self.field(value) if is_secret and "REDACTED" not in value else value

    def in_list(self, items: list[Tree]) -> list[Tree]:
        """The list without the secrets that another of its items names."""
        return neighbours.in_list(items, self._hide)

    def _hide(self, value: str) -> str:
        return value if is_stand_in(value) else self.field(value)

    def file(self, content: bytes) -> bytes:
        """The content with secrets masked. Its length is kept, so that a database file stays valid."""
        spans = self.spans(content.decode("latin-1"), by_context=False)
        if not spans:
            return content
        masked = bytearray(content)
        for start, end, _ in spans:
            mask = PLACEHOLDER.encode() if end - start >= len(PLACEHOLDER) else b""
            masked[start:end] = mask.ljust(end - start, b"*")
        return bytes(masked)
