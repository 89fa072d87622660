"""Secrets in text that follow their name: settings, flags, headers, connection strings, XML and multipart bodies.

Code and prose are full of the same names, so the less a form says, the more the value must look like a secret.
"""

import re
from collections.abc import Container, Iterator

from runopsy_core.secrets.names import (
    HINTS,
    Claim,
    bears_out,
    claim_of,
    is_mixed,
    is_random,
    is_stand_in,
    names_a_secret,
    pattern,
)

_QUOTE = r"""(?:\\{0,3}["']|&quot;)"""
_BREAK = r"(?:\r?\n|(?:\\r)?\\n)"
_LEAD = rf"""
    (?P<part>"(?:{_BREAK}content-[^\r\n\\]{{1,100}}){{0,3}}{_BREAK}{_BREAK})
  | (?P<element>(?:[ ][^<>\n]{{0,200}})?>\s{{0,40}}(?:<!\[cdata\[)?)(?=[^<>\s][^<>]{{0,4000}}(?:\]\]>\s*)?</)
  | (?P<entry>(?:{_QUOTE})?,?\s{{1,40}}(?:{_QUOTE})?value(?:{_QUOTE})?[ ]?[:=][ ]?)
  | (?P<assigned>(?:{_QUOTE}\]?)?(?::[ ]str)?[ \t]{{0,40}}(?::=|=>|=(?!=)|:(?!:)|%3d)
        [ \t]{{0,40}}(?:[>|]-?{_BREAK}[ ]+)?)
  | (?P<listed>{_QUOTE},[ ]?(?=b?{_QUOTE}))
  | (?P<spaced>[ ]{{1,40}}+(?:is:?[ ]|\\\n[ ]*+)?(?=[^\s]{{0,40}}[\d!@\#%^&*+])|[ ](?={_QUOTE}))
"""
# A generated password may hold a bracket or a comma, so one is taken in when the rest is random too.
_LETTERS = r"""[^\s"'`,;&<>(){}\[\]\\]"""
_BARE = rf"{_LETTERS}{{4,4000}}+(?:[,(){{}}\[\]<>](?=[a-zA-Z]*\d+[a-zA-Z]+\d){_LETTERS}{{1,200}}+)*"
# An atomic group, because Python before 3.11.5 gets the possessive repeat of a group wrong.
_VALUE = rf"""(?x)
    (?:b?(?P<quote>{_QUOTE}))?
    (?P<brace>(?<==)\{{(?=[^\s{{}}]{{8,200}}\}};))?
    (?:(?i:bearer|basic|token)[ ])?
    (?P<value>(?(quote)(?>(?:(?!(?P=quote))[^\n]){{4,4000}})(?=(?P=quote))|(?(brace)[^{{}}]+|{_BARE})))
"""
_ENCLOSED = {
    "part": rf"(?P<value>[^\r\n]{{4,4000}}?)(?={_BREAK}--)",
    "element": r"(?P<value>[^<>\n]{4,4000}?)\s*(?:\]\]>\s*)?</",
}
_LONG_VALUE = 500
"""Names inside a value this long are not read, or a text made of names would take minutes."""
_NAME_BACKWARDS = r"[\w.-]{0,80}"
_CONNECTION = r"(?i)\b(?:host|server|user(?:name)?|user id|uid|dbname|database|data source|port) ?=[^\s,()]+[ ;]+\w*$"


def find(text: str, lowered: str, hints_held: Container[str], *, in_file: bool) -> Iterator[tuple[int, int]]:
    """Where the values are. `lowered` is the text in lower case, and as long."""
    for hint in HINTS:
        if hint not in hints_held:
            continue
        passed = 0
        # One pattern for each hint, because a pattern that begins with plain letters is many times quicker.
        for lead in pattern(rf"(?x){hint}(?P<rest>[\w-]{{0,24}}+)(?:{_LEAD})").finditer(lowered):
            if lead.start() < passed:
                continue
            before = text[max(0, lead.start() - 80) : lead.start()]
            stem = pattern(_NAME_BACKWARDS).match(before[::-1])
            assert stem is not None
            start = lead.start() - stem.end()
            name = text[start : lead.end("rest")]
            if text[start - 1 : start] == "\\" and name[0] in "nrt":  # An escaped line end.
                name = name[1:]
            claim, form = claim_of(name), str(lead.lastgroup)
            found = claim and pattern(_ENCLOSED.get(form, _VALUE)).match(text, lead.end())
            if found and _is_secret(name, claim, form, text[max(0, start - 80) : start], lead, found, in_file):
                yield found.span("value")
            if found and found.end() - lead.end() > _LONG_VALUE:
                passed = found.end()


def _is_secret(
    name: str, claim: Claim, form: str, before: str, lead: re.Match[str], found: re.Match[str], in_file: bool
) -> bool:
    value = found["value"]
    if is_stand_in(value):
        return False
    if form in _ENCLOSED:
        opens = before.endswith('name="') if form == "part" else pattern(r"""(?:<(?:\w+:)?|name=")$""").search(before)
        return bool(opens) and (claim is Claim.SURE or bears_out(claim, value))
    is_flag, is_quoted = name.startswith("--"), bool(found["quote"])
    if is_flag and name.endswith("token") and len(value) >= 12 and is_mixed(value):
        return True
    if form in ("listed", "spaced") and not is_flag:
        if form == "spaced" and is_quoted and name == "PASSWORD":  # As in SQL's CREATE USER.
            return True
        is_loose_word = form == "spaced" and claim is not Claim.SURE
        return not is_loose_word and is_random(value) and bears_out(claim, value) and not _is_code(found)
    if claim is Claim.SURE and lead[form] == "=" and (is_flag or pattern(_CONNECTION).search(before)):
        return is_quoted or not _is_expression(found)
    if is_quoted:
        is_word = claim is Claim.SURE and "pass" in name.lower() and len(value) >= 8 and value.isalpha()
        return bears_out(claim, value) or (is_word and not in_file)
    if _is_code(found):
        return False
    return bears_out(claim, value) or (claim is Claim.SURE and _is_plain_setting(name, lead[form], found))


def _is_expression(found: re.Match[str]) -> bool:
    is_attribute = pattern(r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)+\.?").fullmatch(found["value"])
    if found.string.startswith(("(", "[", "<"), found.end()):
        return not is_random(found["value"]) or bool(is_attribute)
    return bool(is_attribute) and not all(map(is_random, found["value"].split(".")[1:]))


def _is_code(found: re.Match[str]) -> bool:
    """Whether a value with no quotes is a variable, a type or a call."""
    value = found["value"]
    if found["quote"]:
        return False
    if _is_expression(found):
        return True
    if is_random(value):
        return False
    goes_on = found.string.startswith((",", ")", ";\n", " =", " if ", " or ", " |", " +"), found.end())
    is_named_so = names_a_secret(value) and ("_" in value or value.endswith(("Key", "Token", "Secret")))
    return len(value) < 7 or value.startswith(("!", "*", "@")) or goes_on or is_named_so


def _is_plain_setting(name: str, sign: str, found: re.Match[str]) -> bool:
    """A password of letters or digits alone, in a line of YAML or among a shell's variables."""
    value = found["value"]
    if name.isupper() and sign == "=":
        return not value.isupper()
    if len(value) >= 20 and value.isalpha() and value.islower():
        return True
    ends_line = found.string[found.end() : found.end() + 1] in ("", "\r", "\n")
    is_phrase = len(value) >= 12 and value.islower() and "_" not in value
    return sign == ": " and "pass" in name.lower() and ends_line and (is_phrase or value.isdigit())
