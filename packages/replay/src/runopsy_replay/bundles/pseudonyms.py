"""Keyed pseudonyms that keep a value's shape. A word has one pseudonym everywhere, so joins still match."""

import fnmatch
import functools
import itertools
import re
import string
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from blake3 import blake3

from runopsy_core.files.databases import MAGIC
from runopsy_core.secrets.redaction import Redactor
from runopsy_replay.bundles import constants, sqlite_files
from runopsy_replay.bundles.bundle import PAYLOAD_KEYS, Bundle
from runopsy_replay.bundles.rewriting import across_events, as_text, rewrite
from runopsy_replay.privacy.personal import Finder, PersonalValue, passes_luhn, snake
from runopsy_replay.privacy.phrases import MAX_PHRASE_WORDS, Phrase, Substitution, fold, is_unspaced, words_of

_NOT_NAMES = frozenset({"mr", "mrs", "ms", "dr", "prof", "jr", "sr", "the", "and", "of"})
_MADE_UP = re.compile(r":(clock|random|uuid)[^:]*$")
"""The callers of values that are nobody's data."""
_TRIES = 50_000


@functools.cache
def _letters_like(char: str) -> str:
    """Letters of the same script and encoded length, since the bug may be about just that."""
    start = ord(char) & ~63
    near = (chr(code) for code in range(start, start + 64))
    same = (other for other in near if unicodedata.category(other) == unicodedata.category(char))
    return "".join(other for other in same if other.upper().lower() == other and not other.upper().isascii()) or char


class Inventor:
    """Makes up the replacement for each finding. No two words get the same one while their shape has room."""

    def __init__(self, key: bytes) -> None:
        self._key = blake3(key, derive_key_context="runopsy-replay pseudonyms 1").digest()
        self._words: dict[tuple[str, str], str] = {}
        self._taken: set[str] = set()

    def _noise(self, text: str, length: int) -> bytes:
        return blake3(text.encode(errors="replace"), key=self._key).digest(length)

    def _scrambled(self, word: str, attempt: int, letters: str) -> str:
        def alphabet(place: int, char: str) -> str:
            if char in string.digits:
                return string.digits if place else "0" if char == "0" else string.digits[1:]
            return letters if char.isascii() else _letters_like(char)

        choices = itertools.starmap(alphabet, enumerate(word))
        noise = self._noise(f"{attempt}:{word}", len(word))
        return "".join(choice[byte % len(choice)] for choice, byte in zip(choices, noise, strict=True))

    def word(self, word: str, letters: str = string.ascii_lowercase, mend: Callable[[str], str] = str) -> str:
        if (word, letters) not in self._words:
            for attempt in range(_TRIES):
                new = mend(self._scrambled(word, attempt, letters))
                # The last free word of a small shape, such as one digit, may be the word itself.
                if new not in self._taken and (new != word or attempt > 200):
                    break
            self._words[word, letters] = new
            self._taken.add(new)
        return self._words[word, letters]

    def phrases(self, finding: PersonalValue) -> Iterator[tuple[Phrase, Phrase]]:
        spelled = words_of(finding.value)
        words = tuple(map(fold, spelled))
        if words:
            yield from getattr(self, f"_{finding.kind}")(words, spelled, finding.value)

    def _text(self, words: Phrase, spelled: list[str], value: str) -> Iterator[tuple[Phrase, Phrase]]:
        letters = "abcdef" if re.fullmatch(r"(?i)[\da-f-]{16,}", value) else string.ascii_lowercase
        if len(value) >= 3:
            for start in range(0, len(words), MAX_PHRASE_WORDS):
                part = words[start : start + MAX_PHRASE_WORDS]
                yield part, tuple(self.word(word, letters) for word in part)

    def _token(self, words: Phrase, spelled: list[str], value: str) -> Iterator[tuple[Phrase, Phrase]]:
        """A prefix such as `tok_live_` says what sort of token it is, and stays."""
        prefix = re.match(r"(?:[a-z]{2,5}[_-]){1,2}(?=.{8})(?=.*\d)", value)
        kept = len(words_of(prefix[0])) if prefix and len(words) <= MAX_PHRASE_WORDS else 0
        for phrase, new in self._text(words, spelled, value):
            yield phrase, (*phrase[:kept], *new[kept:])

    def _name(self, words: Phrase, spelled: list[str], value: str) -> Iterator[tuple[Phrase, Phrase]]:
        """A single word counts only with its capital: `mark` and `brown` are ordinary words too."""
        if len(words) > 1:
            for order in (words[:MAX_PHRASE_WORDS], (words[0], words[-1]), (words[-1], words[0])):
                yield order, tuple(self.word(word) if len(word) > 1 else word for word in order)
            yield ("".join(words),), ("".join(map(self.word, words)),)
        for word, spelling in zip(words, spelled, strict=True):
            if len(word) > 1 and word not in _NOT_NAMES:
                forms = {word.capitalize(), word.upper() if len(word) > 3 else word.capitalize()}
                if len(words) == 1 or spelling != word or is_unspaced(word):
                    forms.add(spelling)
                yield from (((form,), (self.word(word),)) for form in sorted(forms))

    def _email(self, words: Phrase, spelled: list[str], value: str) -> Iterator[tuple[Phrase, Phrase]]:
        yield words[-MAX_PHRASE_WORDS:], (*map(self.word, words[-MAX_PHRASE_WORDS:-1]), words[-1])
        local = tuple(map(fold, words_of(value.partition("@")[0])))
        if 1 < len(local) <= 3 and all(len(word) > 2 and word.isalpha() for word in local):
            yield local, tuple(map(self.word, local))

    def _number(self, words: Phrase, spelled: list[str], value: str) -> Iterator[tuple[Phrase, Phrase]]:
        """The first digits say the card's network or the phone's country, and a valid card stays valid."""
        whole = "".join(words)
        head = len(words[0]) if value.startswith("+") and len(words[0]) <= 3 else 2 if len(whole) > 12 else 1
        is_card = whole.isascii() and whole.isdigit() and len(whole) > 12

        def mend(new: str) -> str:
            new = whole[:head] + new[head:]
            endings = (new[:-1] + digit for digit in string.digits)
            return next(end for end in endings if passes_luhn(end) == passes_luhn(whole)) if is_card else new

        new = self.word(whole, mend=mend)
        groupings = [list(map(len, words)), [len(whole)]]
        if is_card:
            groupings += [[4] * (len(whole) // 4) + [len(whole) % 4] * bool(len(whole) % 4), [4, 6, len(whole) - 10]]
        for sizes in groupings:
            cuts = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))[:MAX_PHRASE_WORDS]
            yield tuple(whole[a:b] for a, b in cuts), tuple(new[a:b] for a, b in cuts)

    def _birth(self, words: Phrase, spelled: list[str], value: str) -> Iterator[tuple[Phrase, Phrase]]:
        """Another day of the same year."""
        month, day = self._noise(value, 2)
        yield words, (words[0], f"{(int(words[1]) + month % 11) % 12 + 1:02}", f"{day % 28 + 1:02}")

    def _ip(self, words: Phrase, spelled: list[str], value: str) -> Iterator[tuple[Phrase, Phrase]]:
        if value in ("127.0.0.1", "0.0.0.0") or len(words) < 3:
            return
        ranges = {1: range(1, 10), 2: range(10, 100), 3: range(100, 255)}
        parts = zip(words, self._noise(value, len(words)), strict=True)
        new = (
            self.word(word, "abcdef") if ":" in value else str(ranges[len(word)][byte % len(ranges[len(word)])])
            for word, byte in parts
        )
        yield words, tuple(new)


def _search(bundle: Bundle, finder: Finder) -> None:
    for table in bundle.tables:
        name = table["name"].replace('"', "")
        for row in table["rows"]:
            finder.in_record(row, name, name)
    for run in bundle.recordings:
        finder.in_tree([run.entry and run.entry.get(key) for key in ("kwargs", "args", "argv")], "input")
        for call in run.calls:
            finder.in_tree([call.get(key) for key in PAYLOAD_KEYS], call["n"].rpartition("/")[2] or "reply")
            across_events(call.get("r"), finder)
        finder.in_tree([[it["c"], it["v"]] for it in run.values if not _MADE_UP.search(it["c"])], "input")
        finder.in_tree([run.ending.get("output"), run.ending.get("error"), run.notes.get("standing")], "output")
    finder.in_tree([bundle.flags, bundle.settings, bundle.manifest["unhooked"]], "settings")
    deltas = (point["files"] for run in bundle.recordings for point in run.checkpoints)
    paths = {entry[2]: path for delta in deltas for path, entry in delta.items() if entry and entry[0] in "fr"}
    for digest, path in paths.items():
        finder.in_text(path.rpartition(".")[0], "file names", prose=False)
        if (content := bundle.files[digest]).startswith(MAGIC):
            for name, row in sqlite_files.rows(content):
                finder.in_record(row, name, name)
        elif text := as_text(content):
            finder.in_file(path, text)
    _add_search_terms(bundle, finder)


def _add_search_terms(bundle: Bundle, finder: Finder) -> None:
    """Alone, a name's word counts only with its capital. One that a statement looks for is the name in any case."""
    names = (finding for finding in finder.found if finding.kind == "name")
    fields = {fold(word): finder.found[name] for name in names for word in words_of(name.value) if len(word) > 2}
    for call in (call for run in bundle.recordings for call in run.calls if call["k"] == "sql"):
        params = call["args"].get("params") if isinstance(call.get("args"), dict) else None
        for param in params.values() if isinstance(params, dict) else params if isinstance(params, list) else ():
            if isinstance(param, str) and (term := fold(param.strip("%"))) in fields:
                finder.add("name", term, next(iter(fields[term])))


class Pseudonyms:
    """The personal data of one bundle. `home` is the checkout whose source may spell some of it out."""

    def __init__(
        self,
        bundle: Bundle,
        key: bytes,
        *,
        fields: Iterable[str] = (),
        values: Iterable[str] = (),
        secrets: Redactor | None = None,
        home: Path | None = None,
    ) -> None:
        finder, inventor = Finder(secrets or Redactor(), fields), Inventor(key)
        for value in values:
            finder.add("name" if value.istitle() else "text", value, "--personal")
        _search(bundle, finder)
        self._bundle, self._home, self._found = bundle, home, finder.found
        # Sorted, so that the rare clash is settled alike each time; exact kinds last, so that they prevail.
        order = sorted(finder.found, key=lambda finding: (finding.kind not in ("text", "token"), finding))
        self._phrases = {finding: dict(inventor.phrases(finding)) for finding in order}
        self.left_out: list[str] = []

    @property
    def fields(self) -> list[str]:
        """For each finding, the first field that held it."""
        return list(dict.fromkeys(next(iter(fields)) for fields in self._found.values()))

    def apply(self, keep: Iterable[str] = ()) -> Bundle:
        """`keep` names fields, with or without their table, and files that are not text."""
        patterns = list(keep)
        names = set(map(snake, patterns))
        table: dict[Phrase, Phrase] = {}
        for finding, phrases in self._phrases.items():
            fields = self._found[finding]
            if not any(snake(field) in names or snake(field.rpartition(".")[2]) in names for field in fields):
                table |= phrases
        substitution = Substitution(table)
        bundle, self.left_out = rewrite(
            self._bundle, substitution, lambda path: any(path == it or fnmatch.fnmatch(path, it) for it in patterns)
        )
        listed = constants.in_source(bundle, self._home, substitution) if self._home else []
        bundle.manifest |= {"pseudonymised": True, "kept": patterns, "constants": listed}
        return bundle
