"""Finds personal data: by the name of its field, and in any text by its form."""

import contextlib
import csv
import functools
import io
import ipaddress
import re
import string
from collections.abc import Iterable
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from runopsy_adapter.wire.bodies import parse_json
from runopsy_core.secrets.redaction import PLACEHOLDERS, Redactor, Span, is_secret_field
from runopsy_core.values.trees import TAG, Tree
from runopsy_replay.privacy.phrases import bytea_text, windows

Kind = Literal["name", "email", "number", "birth", "ip", "token", "text"]

_PEOPLE = (
    "customer|client|user|patient|person|people|contact|holder|recipient|sender|owner|employee|member|guest"
    "|passenger|author|buyer|payer|payee|student|subscriber|account|profile|billing|shipping|beneficiary"
)
_FIELDS: tuple[tuple[Kind, str], ...] = (
    ("name", rf"(first|last|full|given|family|middle|sur|nick|display|maiden|legal|real|{_PEOPLE})_?name|name_on_card"),
    ("number", r"(phone|mobile|telephone|tel|fax|card|cc|pan|ssn|iban|passport)(_?(number|num|no))?|msisdn"),
    ("number", r"(account|routing|licen[cs]e|social_security|national|tax|insurance)_?(number|no)|(national|tax)_id"),
    ("birth", r"dob|birth_?(day|date)|date_of_birth|born(_on)?"),
    ("ip", r"ip(_addr(ess)?)?|remote_addr|forwarded_for"),
    ("token", r"token|secret|password(_hash|_digest)?|session(_key)?|cvv|cvc|otp"),
    ("text", r"e?_?mail|address(_?(line)?_?\d)?|street|post(al)?_?code|zip(_?code)?|login"),
)
_MAY_NAME = re.compile(rf"(.*_)?(name|{_PEOPLE}|cardholder|assignee|by|to|from|who)s?")
_CAPITALISED = r"[^\W\d_a-z][^\W\d_]{0,40}+(?:['\u2019-][^\W\d_]{1,40}+){0,3}"
_FULL_NAME = re.compile(rf"{_CAPITALISED}(?:[,.]? (?:(?:van|von|de[rnl]?|d[aiu]|l[ae]|bin|al) )*{_CAPITALISED}){{1,3}}")
_INTRODUCED = re.compile(
    rf"\b(?:(?:Mrs?|Ms|Dr|Prof)\.?|[Mm]y name is) ({_CAPITALISED}(?: {_CAPITALISED}){{0,2}})"
    rf"|\b(?i:dear|hello|hi|i am|i'm|this is|name|regards|thanks|from|{_PEOPLE})[,:]?\s"
    rf"((?=.[^\W\dA-Z]){_CAPITALISED}(?: {_CAPITALISED}){{1,2}})"
    rf"|(?<!\w)({_CAPITALISED} {_CAPITALISED}),? [<(][\w.+-]{{1,64}}@"
)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}+@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,24}(?!\w)")
_PHONE = re.compile(r"(?<![\w-])(?:\+\d[\d ()-]{7,18}\d|\(\d{3}\) ?\d{3}-\d{4}|\d{3}-\d{2,3}-\d{4})(?![\w-])")
_IBAN = re.compile(r"\b[A-Z]{2}\d{2}(?: ?[A-Z\d]{4})(?: ?\d{4}){2,6}(?: ?\d{1,3})?\b")
_TOKEN = re.compile(r"(?<!\w)(?:tok|token|sess|secret)[_-](?=[\w-]{0,200}\d)[\w-]{8,200}")
_PASSWORD_HASH = re.compile(r"\$?(?:2[abxy]|[156y]|argon2|bcrypt|pbkdf2|scrypt)[\w:-]{0,30}\$(\S{20,300})")
"""Whatever its column is called."""
_FORMS: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("email", _EMAIL),
    ("number", _PHONE),
    ("number", _IBAN),
    ("token", _TOKEN),
)
_CARD = re.compile(
    r"(?<![^\W_])(?<!\d\.)(?=[2-6])(?:\d{13,19}|\d{4}([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?![^\W_])"
)
_ESCAPE = re.compile(r"\\[nrt]|\\u([0-9a-f]{4})")
_PART = re.compile(r'(?i)form-data; name="([^"]{1,64})"\r\n(?:[\w-]{1,40}: [^\r]{1,200}\r\n)*\r\n([^\r]{1,500})\r\n--')
"""A field of a multipart form."""
_QUERY = re.compile(r"(?:^|[?&])([\w.%\[\]-]{1,64}=[^&#\s\"']*)")

_SHAPES = bytes.maketrans(f"{string.digits}{string.ascii_uppercase}".encode(), b"0" * 10 + b"A" * 26)
_SIGNS: dict[re.Pattern[str], tuple[re.Pattern[bytes], ...]] = {
    form: tuple(map(re.compile, signs))
    for form, signs in {
        _EMAIL: (rb"@",),
        _PHONE: (rb"\+0", rb"-0000(?<=00-0000)"),
        _IBAN: (rb"AA00",),
        _TOKEN: (
            rb"_(?:(?<=tok_)|(?<=token_)|(?<=sess_)|(?<=secret_))",
            rb"-(?:(?<=tok-)|(?<=token-)|(?<=sess-)|(?<=secret-))",
        ),
        _CARD: (rb"0000(?:0{9}|[ -]0000)",),
        _INTRODUCED: (rb"A(?:[a-zA'-]*+ A|(?:rs?|s|rof)\.? A|y name is A)", rb"my name is A"),
    }.items()
}
"""In ASCII text with each digit as 0 and each capital as A, what every match of a form holds. Far quicker to find."""
_LONGEST_FORM = 700
_ESCAPED_BYTES = re.compile(r"(?:%[0-9A-Fa-f]{2})+")


def _unquoted(text: str) -> str:
    return _ESCAPED_BYTES.sub(lambda escaped: unquote(escaped[0]), text)


def _find_forms(text: str, prose: bool) -> dict[re.Pattern[str], list[re.Match[str]]]:
    found: dict[re.Pattern[str], list[re.Match[str]]] = {}
    for start, end in windows(text):
        window = text[start : end + _LONGEST_FORM]
        shape = window.encode().translate(_SHAPES) if window.isascii() else None
        for form, signs in _SIGNS.items():
            if (prose or form is not _INTRODUCED) and (shape is None or any(sign.search(shape) for sign in signs)):
                matches = found.setdefault(form, [])
                after = max(start, matches[-1].end()) if matches else start
                matches += (match for match in form.finditer(text, after, end + _LONGEST_FORM) if match.start() < end)
    return found


class PersonalValue(NamedTuple):
    kind: Kind
    value: str


def passes_luhn(digits: str) -> bool:
    return sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits))) % 10 == 0


@functools.lru_cache(4096)
def snake(key: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", key[:100]).lower().strip("_")


@functools.lru_cache(4096)
def _kind_of_field(key: str) -> Kind | None:
    named = next((kind for kind, pattern in _FIELDS if re.fullmatch(rf"(.*_)?(?:{pattern})s?", snake(key))), None)
    return named or ("token" if is_secret_field(key) else None)


class Finder(Redactor):
    """Collects findings, each with the fields that held it. As a redactor it sees streamed text joined up."""

    def __init__(self, secrets: Redactor, fields: Iterable[str] = ()) -> None:
        super().__init__()
        self.found: dict[PersonalValue, dict[str, None]] = {}
        self._secrets, self._own_fields = secrets, set(map(snake, fields))
        self._read: set[tuple[str, str]] = set()

    def add(self, kind: Kind, value: str, field: str) -> None:
        if not PLACEHOLDERS.search(value):
            self.found.setdefault(PersonalValue(kind, value), {})[field] = None

    def spans(self, text: str, *, by_context: bool = True) -> list[Span]:
        self.in_text(text, "text")
        return []

    def in_tree(self, tree: Tree, key: str, table: str = "", *, of_person: bool = False) -> None:
        field = f"{table}.{key}" if table else key
        if type(tree) is list:
            for item in tree:
                self.in_tree(item, key, table)
        elif type(tree) is dict and TAG in tree:
            joined = self.join_stream(tree)
            self.in_tree([joined.get(part) for part in ("v", "text", "attributes", "private")], key, table)
        elif type(tree) is dict:
            self.in_record(tree, key)
        elif type(tree) is str or (type(tree) is int and tree > 9999):
            if hashed := _PASSWORD_HASH.fullmatch(str(tree)):
                self.add("token", hashed[1], field)
            self._in_field(str(tree), key, field, of_person)
            self.in_text(str(tree), field)

    def in_record(self, record: dict[str, Tree], holder: str, table: str = "") -> None:
        of_person = bool(re.search(_PEOPLE, holder.lower())) or any(map(_kind_of_field, record))
        for key, item in record.items():
            self.in_text(key, holder)
            inherits = key in ("line1", "line2", "first", "last", "number") or snake(holder) in self._own_fields
            if inherits and (_kind_of_field(holder) or holder == "name" or snake(holder) in self._own_fields):
                key = holder
            self.in_tree(item, key, table, of_person=of_person or inherits)

    def _in_field(self, value: str, key: str, field: str, of_person: bool) -> None:
        kind, is_own = _kind_of_field(key), snake(key) in self._own_fields or snake(field) in self._own_fields
        if not (kind or is_own or _MAY_NAME.fullmatch(snake(key))):
            return
        value = value.strip()
        digits = sum(map(str.isdigit, value))
        if is_own:
            kind = kind or ("name" if _FULL_NAME.fullmatch(value) else "text")
        elif kind is None and len(value) < 100 and _MAY_NAME.fullmatch(snake(key)):
            single = of_person and key.lower() == "name" and not value.islower() and "_" not in value
            kind = "name" if _FULL_NAME.fullmatch(value) or (single and not digits) else None
        elif kind == "token" and (value.isdigit() or len(value) < 6) and snake(key).endswith(("token", "tokens")):
            return  # A count, or a word of a model's output.
        if kind is None or _EMAIL.search(value):
            return
        if kind == "ip":
            for address in value.split(","):
                with contextlib.suppress(ValueError):
                    self.add(kind, str(ipaddress.ip_address(address.strip())), field)
        elif kind == "birth":
            date = re.match(r"\d{4}-\d\d-\d\d", value)
            self.add(kind if date else "text", date[0] if date else value, field)
        elif kind != "number" or digits >= 4:
            self.add(kind, value, field)

    def in_text(self, text: str, field: str, *, prose: bool = True) -> None:
        if len(text) < 5 or (text, field) in self._read:
            return
        self._read.add((text, field))
        text = bytea_text(text) or text
        for key, value in _PART.findall(text) if "\r" in text else ():
            self._in_field(value, key, key, False)
        if text[:64].lstrip()[:1] in ("{", "[") and (document := parse_json(text.encode(errors="replace"))):
            self.in_tree(document, field)
        if prose and "=" in text:
            for key, value in (pair for query in _QUERY.findall(text) for pair in parse_qsl(query)):
                self._in_field(value, key, key, False)
        for start, end, _ in self._secrets.spans(text, by_context=prose):
            self.add("token", text[start:end], field)
        text = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else "\n", _unquoted(text))
        found = _find_forms(text, prose)
        for kind, form in _FORMS:
            for match in found.get(form, ()):
                self.add(kind, match[0], field)
        for match in found.get(_CARD, ()):
            if passes_luhn(re.sub(r"\D", "", match[0])):
                self.add("number", match[0], field)
        for match in found.get(_INTRODUCED, ()):
            self.add("name", re.sub("['\u2019]s$", "", match[1] or match[2] or match[3]), field)

    def in_file(self, path: str, text: str) -> None:
        text = text.removeprefix("\ufeff")
        self.in_text(text, path, prose=not path.endswith(".py"))
        if path.lower().endswith((".jsonl", ".ndjson")):
            for line in text.splitlines():
                self.in_text(line, path)
        elif path.lower().endswith((".csv", ".tsv")):
            with contextlib.suppress(csv.Error):
                delimiter = max(",;\t", key=text.partition("\n")[0].count)
                for row in csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, restkey=""):
                    self.in_record(row, path, path)
