"""Finds secrets in text, trees and files. Everything written to a store passes through here.

Redacting twice changes nothing more, and a placeholder does not depend on the secret's value.
A replay, whose agent sees placeholders where the original saw secrets, therefore still matches.
"""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from urllib.parse import quote, quote_plus

import orjson

from runopsy_core.trees import Tree, map_strings, tag_of

PLACEHOLDER = "[REDACTED]"
PLACEHOLDERS = re.compile(r"(?:\[|%5B)REDACTED(?:(?::|%3A)(\w+))?(?:\]|%5D)\**")
SHORTEST_SECRET = 8
"""Shorter values would be found inside ordinary words."""

_FIELDS = (
    r"(?:api|access|secret|private|signing|subscription)[_-]?key|password|passwd|passphrase|secret"
    r"|(?:access|refresh|auth|api|id|session|bearer|bot|security|private)[_-]?token"
)
_SECRET_FIELD = rf"(?i)(?:.*(?:{_FIELDS})|(?:proxy-)?authorization|(?:set-)?cookie)"
_SECRET_VARIABLE = r"(?i)(?:.*_)?(?:(?:API)?KEY|TOKEN|SECRET|\w*PASSWORD|PASSWD|PASS|PAT|CREDENTIALS?|AUTH)(?:_.*)?"
_NOT_SECRET_VARIABLE = r"(?i).*_(?:URL|URI|FILE|PATH|DIR|SOCK|HOST|NAME|TYPE|MODE|LIMIT|ENDPOINT|METHOD|\d+)"
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2}))"
_NEW = r"(?!\[REDACTED|%5BREDACTED)"

# Each rule: lower-case markers, one of which any match holds, and a pattern whose group is the secret.
_KEY_SHAPES: tuple[tuple[tuple[str, ...], str], ...] = (
    (("sk-",), _START + r"(sk-(?:(?:proj|ant|live|test|or)-[\w-]{10,}|(?=[a-z-]*[A-Z0-9])[\w-]{20,}|[a-z]{20,}))"),
    (("k_live_", "k_test_", "whsec_"), _START + r"((?:[sr]k_(?:live|test)|whsec)_[A-Za-z0-9]{10,})"),
    (("akia", "asia"), _START + r"(A[KS]IA[A-Z0-9]{16})"),
    (("ghp_", "gho_", "ghs_", "ghu_", "ghr_", "github_pat_"), r"((?:gh[posur]|github_pat)_\w{20,})"),
    (("glpat-", "xox", "pypi-"), r"((?:glpat|xox[abeprs])-[\w-]{10,}|pypi-Ag[\w-]{40,})"),
    (("hf_", "gsk_", "npm_", "xai-"), _START + r"((?:hf_|gsk_|npm_|xai-)[A-Za-z0-9]{30,})"),
    (("aiza", "ya29.", "sg."), _START + r"(AIza[\w-]{30,}|ya29\.[\w-]{20,}|SG\.[\w-]{16,}\.[\w-]{16,})"),
    (("eyj",), _START + r"(eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]{8,})"),
    (("age-secret-key-",), r"(AGE-SECRET-KEY-1[A-Z0-9]{50,})"),
    (("private key-",), r"(-----BEGIN [A-Z ]*PRIVATE KEY-----[\w\s+/=\\:,]*(?:-----END [A-Z ]*KEY-----)?)"),
    (("://",), rf"://[^\s/:@\"']*:{_NEW}([^\s/@\"'{{$%][^\s/@\"']*)@"),
    (("bearer ",), r"Bearer (?=[a-z]*[^a-z\s.,])([\w.~+/=-]{12,})"),
    (("hooks.slack",), r"hooks\.slack\.com/services/([\w/]{20,})"),
)
# These go by the words around a value. Source files are full of such words, so files skip them.
_CONTEXTS: tuple[tuple[tuple[str, ...], str], ...] = (
    (("authorization:",), rf"(?i)authorization: (?:basic|token|bearer) {_NEW}([^\s\"'\\$]{{8,}})"),
    (
        ("key=", "token=", "secret=", "pass", "sig"),
        rf"(?i)[?&](?:[\w-]*(?:{_FIELDS}|signature)|token|sig|key(?==[\w-]{{16}}))={_NEW}([^&#\s\"'\\]+)",
    ),
    (
        ('key"', 'token"', "secret", "pass", "key\\", "token\\"),
        rf'(?i)(?:{_FIELDS})\\?": ?\\?"{_NEW}([^"\\]{{4,}})\\?"',
    ),
)
_FIELD_MARKERS = ("authorization", "cookie")

Span = tuple[int, int, str]
_pattern = functools.cache(re.compile)


def is_secret_variable(name: str) -> bool:
    return bool(_pattern(_SECRET_VARIABLE).fullmatch(name)) and not _pattern(_NOT_SECRET_VARIABLE).fullmatch(name)


@functools.lru_cache(4096)
def is_secret_field(name: str) -> bool:
    return bool(_pattern(_SECRET_FIELD).fullmatch(name))


def from_environment(tree: Tree) -> Tree:
    """Put back the secrets that came from environment variables, from today's environment."""

    def restored(match: re.Match[str]) -> str:
        return os.environ.get(match[1], match[0]) if match[1] and is_secret_variable(match[1]) else match[0]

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
        self._screen: re.Pattern[bytes] | None = None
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
        self._known = dict.fromkeys(spellings, placeholder) | self._known
        self._screen = None
        if self.on_learn:
            self.on_learn(secret, placeholder)

    def suspects(self, json: bytes) -> bool:
        """A quick screen: False means that this JSON holds no secret."""
        screen = self._screen
        if screen is None:
            markers = [m for markers, _ in _KEY_SHAPES + _CONTEXTS for m in markers]
            words = sorted({*markers, *_FIELD_MARKERS, *self._fields, *(k[:12] for k in self._known)})
            self._screen = screen = _any_of([word.encode().lower() for word in words])
        return bool(self._patterns) or screen.search(json.lower()) is not None

    def spans(self, text: str, *, by_context: bool = True) -> list[Span]:
        """Where the secrets are, in order and without overlap."""
        found: list[Span] = []
        for secret, placeholder in self._known.items():
            start = text.find(secret)
            while start >= 0:
                found.append((start, start + len(secret), placeholder))
                start = text.find(secret, start + len(secret))
        lowered = text.lower()
        for markers, pattern in _KEY_SHAPES + _CONTEXTS if by_context else _KEY_SHAPES:
            if any(marker in lowered for marker in markers):
                found += [(*m.span(1), PLACEHOLDER) for m in _pattern(pattern).finditer(text)]
        for own in self._patterns:
            found += [(*m.span(), PLACEHOLDER) for m in own.finditer(text) if m[0] and "REDACTED" not in m[0]]
        merged: list[Span] = []
        for start, end, placeholder in sorted(found, key=lambda span: span[0]):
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
        # A bare "token" is as often a word of a model's output.
        return is_secret_field(name) or (name == "token" and len(value) >= 16 and " " not in value)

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
            return [self.tree(item) for item in tree]
        if type(tree) is not dict:
            return tree
        return {
            self.text(key) if len(key) >= SHORTEST_SECRET else key: (
                self.field(item) if self.hides_field(key, item) else self.tree(item)
            )
            for key, item in self.join_stream(tree).items()
        }

    def join_stream(self, tree: dict[str, Tree]) -> dict[str, Tree]:
        """A generator's text items are one text, and a secret may lie across them."""
        if tag_of(tree) == "stream" and all(type(item) is str for item in tree["v"]):
            return {**tree, "v": self.pieces(tree["v"])}
        return tree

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


def _any_of(words: list[bytes]) -> re.Pattern[bytes]:
    """One pattern for many words. Grouping by first byte makes it several times faster."""
    groups: dict[bytes, list[bytes]] = {}
    for word in words:
        groups.setdefault(re.escape(word[:1]), []).append(re.escape(word[1:]))
    return re.compile(b"|".join(b"%s(?:%s)" % (first, b"|".join(rest)) for first, rest in groups.items()))
