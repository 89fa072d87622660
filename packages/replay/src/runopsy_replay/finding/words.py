"""Where in one run some words are. The whole of each step is searched, however long."""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import plain
from runopsy_replay.comparing.comparison import comparable_result

_AROUND = 90


class Hit(NamedTuple):
    step: Step
    excerpt: str


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from itertools.chain([key], _texts(item)) if isinstance(item, dict | list) else [f"{key}: {item}"]
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif value is not None:
        yield str(value)


def _excerpt(found: re.Match[str]) -> str:
    start, end = max(0, found.start() - _AROUND), found.end() + _AROUND
    before, after = "..." if start else "", "..." if end < len(found.string) else ""
    return before + " ".join(found.string[start:end].split()) + after


def find_words(run: Run, text: str) -> Iterator[Hit]:
    """The steps that hold every word. A message that a conversation sends again counts only the first time."""
    patterns = [re.compile(re.escape(word), re.IGNORECASE) for word in text.split()]
    sent: set[str] = set()
    for step in run.steps if patterns else ():
        given = list(_texts(step.args))
        if step.kind == "model":
            given = [part for part in given if part not in sent]
            sent.update(given)
        whole = "\n".join([step.name, *given, *_texts(plain(comparable_result(step)))])
        found = [match for pattern in patterns if (match := pattern.search(whole))]
        if len(found) == len(patterns):
            yield Hit(step, _excerpt(found[0]))
