"""Guesses a tool's effect from its name alone.

A name is cut into words, and into clauses at `and`, `or` and `then`. In each clause the first
verb decides, except that a verb which can only mean a change counts wherever it stands. The worst
clause decides the name. A name with no known word is `unknown`.
"""

import functools
import re

from runopsy_replay.effects import vocabulary as words
from runopsy_replay.effects.verdict import Verdict, severity

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_READERS = words.READING | words.READING_OR_NOUN
_LEADERS = words.REMOVING_OR_NOUN | words.CHANGING_OR_NOUN | words.RUNNING_OR_NOUN


def _split(name: str) -> list[str]:
    if name.lower().startswith("mcp__"):
        name = name.split("__", 2)[-1]
    found: list[str] = []
    for word in _WORD.findall(name):
        word = word.lower()
        if found and (found[-1], word) in words.PHRASES:
            found[-1] = words.PHRASES[found[-1], word]
        else:
            found.append(word)
    return found


@functools.lru_cache(4096)
def classify(name: str) -> Verdict:
    """The likely effect of a tool with this name, and why."""
    found = _split(name)
    if "_".join(found) in words.WHOLE_NAMES:
        return Verdict("read", f"{name} is a known harmless tool")
    clauses: list[list[str]] = [[]]
    for word in found:
        if word in words.JOINERS and clauses[-1]:
            clauses.append([])
        else:
            clauses[-1].append(word)
    return max((_clause(clause, found) for clause in clauses), key=lambda verdict: severity(verdict.effect))


def _acts(verb: str, name: list[str]) -> Verdict:
    if verb in words.REMOVING or verb in words.REMOVING_OR_NOUN:
        return Verdict("destructive", f'"{verb}" removes something')
    if verb in words.RUNNING or verb in words.RUNNING_OR_NOUN:
        return Verdict("unknown", f'"{verb}" can do anything')
    others = set(name) - words.FILE_VERBS
    on_files = words.FILES & others or (verb == "write" and others <= {"note", "notes"}) or "editor" in others
    if verb in words.FILE_VERBS and on_files and not others & (words.ELSEWHERE | words.CHANGING | _LEADERS):
        return Verdict("write", f'"{verb}" changes files')
    return Verdict("external", f'"{verb}" changes something')


def _clause(clause: list[str], name: list[str]) -> Verdict:
    for certain in (words.REMOVING, words.CHANGING, words.RUNNING):
        if verb := next((word for word in clause if word in certain), None):
            return _acts(verb, name)
    first = next((word for word in clause if word in _READERS or word in _LEADERS), None)
    if first in _LEADERS:
        return _acts(first, name)
    return _without_verb(clause) if first is None else _reading(first, clause[clause.index(first) + 1 :], name)


def _reading(verb: str, rest: list[str], name: list[str]) -> Verdict:
    if verb in words.READING_OR_NOUN and rest and rest[-1] in _LEADERS and not set(rest[:-1]) & _READERS:
        return Verdict("unknown", f'either "{verb}" or "{rest[-1]}" may be the verb')
    if verb == "query" and (len(name) == 1 or set(name) & words.FREE_FORM):
        return Verdict("unknown", "a query may be any statement")
    return Verdict("read", f'"{verb}" only reads')


def _without_verb(clause: list[str]) -> Verdict:
    if (
        clause
        and clause[-1] in words.REPORTS
        and clause[0] not in ("email", "mail", "message", "report", "sms", "file")
    ):
        return Verdict("read", f'"{clause[-1]}" names something to look at')
    if clause and clause[0] in words.NOUN_OR_CHANGING:
        return Verdict("external", f'"{clause[0]}" may change something')
    return Verdict("unknown", "no word of the name says what it does")
