"""Where in one run some words are. The whole of each step is searched, however long.

A word is found wherever it is part of a text, and in each other form by which the list of runs would find it.
"""

import contextlib
import re
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from runopsy_adapter.wire.conversation import embedded
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import plain
from runopsy_replay.comparing.comparison import comparable_result
from runopsy_replay.finding.index_entries import searchable
from runopsy_replay.finding.run_index import TOKENIZER

_AROUND = 90
_LETTER = r"(?:[^\W_]|[\u0300-\u036f])"
_TOKEN = re.compile(rf"{_LETTER}+")
_MOST_FORMS = 50


class Hit(NamedTuple):
    step: Step
    excerpt: str


class Found(NamedTuple):
    hits: list[Hit]
    """The steps that hold every word; if there is none, those that hold any."""
    are_apart: bool
    """Whether no step holds every word."""
    outside_steps: dict[str, str]
    """An excerpt for each other part of the run that holds one, such as its output."""
    spellings: list[str]
    """The words as the run has them."""


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            if isinstance(item, dict | list) or (isinstance(item, str) and item.lstrip()[:1] in ("{", "[")):
                yield from (str(key), *_texts(item))
            else:
                yield f"{key}: {item}"
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


def _joined(texts: Iterable[str]) -> str:
    """JSON inside a text hides letters behind its escapes."""
    return "\n".join(part for text in texts for part in (_texts(embedded(text)) if "\\" in text else [text]))


def _step_texts(run: Run) -> Iterator[tuple[Step, str]]:
    """A message that a conversation sends again counts only the first time."""
    sent: set[str] = set()
    for step in run.steps:
        given = list(_texts(step.args))
        if step.kind == "model":
            given = [part for part in given if part not in sent]
            sent.update(given)
        yield step, _joined([step.name, *given, *_texts(plain(comparable_result(step)))])


def _patterns(words: list[str], texts: Iterable[str]) -> list[re.Pattern[str]]:
    """The index's own tokenizer says which of the run's words are forms of these, as `refunded` is of `refunds`."""
    vocabulary = {token for text in texts for token in _TOKEN.findall(searchable(text))}
    with contextlib.closing(sqlite3.connect(":memory:")) as index:
        index.execute(f"CREATE VIRTUAL TABLE words USING fts5 (text, tokenize='{TOKENIZER}')")
        index.executemany("INSERT INTO words VALUES (?)", zip(vocabulary))

        def any_form(token: str) -> str:
            rows = index.execute("SELECT text FROM words WHERE words MATCH ? LIMIT ?", (f'"{token}"', _MOST_FORMS))
            return "(?:{})".format("|".join(sorted({token, *(form for (form,) in rows)}, key=len, reverse=True)))

        phrases = [r"[\W_]*".join(map(any_form, _TOKEN.findall(searchable(word)))) for word in words]
    # Letters of a script that has no spaces may stand right beside a word.
    wholes = [phrase and rf"(?<![a-z0-9]){phrase}(?![a-z0-9])|" for phrase in phrases]
    return [re.compile(whole + re.escape(word), re.IGNORECASE) for whole, word in zip(wholes, words, strict=True)]


def _excerpt(found: list[re.Match[str]]) -> str:
    """It holds each of the words."""
    text, parts, end = found[0].string, [], 0
    for match in sorted(found, key=re.Match.start):
        start = max(end, match.start() - _AROUND)
        parts += ["..." * (start > end), text[start : (end := max(end, match.end() + _AROUND))]]
    return " ".join("".join(parts).split()) + "..." * (end < len(text))


def find_words(run: Run, text: str) -> Found:
    steps = dict(_step_texts(run))
    parts = {"title": run.header.title, "tags": run.tags, "arguments": run.arguments}
    others = {name: _joined(_texts(it)) for name, it in {**parts, "output": run.output, "error": run.error}.items()}
    patterns = _patterns(list(dict.fromkeys(text.split())), [*steps.values(), *others.values()])

    def matches(whole: str) -> list[re.Match[str]]:
        return [match for pattern in patterns if (match := pattern.search(whole))]

    in_steps = {step: found for step, whole in steps.items() if (found := matches(whole))}
    together = {step: found for step, found in in_steps.items() if len(found) == len(patterns)}
    outside = {name: found for name, whole in others.items() if (found := matches(whole))}
    spellings = {match[0].lower() for found in (*in_steps.values(), *outside.values()) for match in found}
    return Found(
        [Hit(step, _excerpt(found)) for step, found in (together or in_steps).items()],
        bool(in_steps and not together),
        {name: _excerpt(found) for name, found in outside.items()},
        sorted(spellings, key=len, reverse=True),
    )
