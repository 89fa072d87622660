"""Tells what an edit did to a text from what varies in it by itself, as a time or an id does.

A part of a line is noise if the recorded code does not repeat it: it moved with the clock, it measures a duration or
numbers a process, or two replays of that code disagree on it. Only such parts are masked.
"""

import contextlib
import datetime
import enum
import functools
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from runopsy_core.run.identity import first_difference

_CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?"
_DAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]{0,6}"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}"
_MOMENT = (
    rf"\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?)?|\d{{1,4}}/\d\d?/\d{{1,4}}|{_CLOCK}"
    rf"|(?:{_DAY},? )?(?:{_MONTH} +\d\d?\b|\d\d? {_MONTH}\b)"
)
_DURATION = r"\d+(?:\.\d+)?(?:e-\d+)? ?(?:[mun\u00b5]?s|secs?|(?:milli)?seconds)\b"
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SPLITTERS = [
    re.compile(rf"{_UUID}|{_MOMENT}|{_DURATION}|\d+\.\d+(?:e-\d+)?|{word}|\s+|.", re.DOTALL)
    for word in (r"[^\W_]+", r"[\w-]+", r"[\w+/=-]+")
]
"""Each takes more signs into a word than the last, for the ids that hold such signs at random."""
_NUMBERED = re.compile(rf"{_UUID}|{_MOMENT}|\w*\d[\w.]*|\w{{8,}}")
_TIMED = re.compile(r"(?i)(?:took|elapsed|duration|latency|time)\w*\W{0,4}$")
_PROCESS = re.compile(r"(?i)(?:(?<![a-z])p?pid|process(?: id| number)?|worker|port)\W{0,4}$|\w\[$")
_SLACK_SECONDS, _DAY_SECONDS = 120, 86400


class Likeness(enum.IntEnum):
    SAME = 0
    UNSURE = 1
    """The recorded code does not repeat the text either, and not in a way that could be masked."""
    CHANGED = 2


class Sample(NamedTuple):
    """A text, and when the run that gave it began and ended."""

    text: str
    began: float = 0
    ended: float = 0


class Finding(NamedTuple):
    likeness: Likeness
    missing_lines: int = 0
    """The recorded lines that the recorded code leaves out too."""


class TextJudge(NamedTuple):
    recorded: Callable[[int], Sample | None]
    """Gives the first, or the second, replay of the recorded code. Each costs a run."""
    in_any_order: bool = False
    """Threads and tasks take turns as they please."""
    may_lack_lines: bool = False
    """A served tool prints nothing."""

    def judge(self, old: Sample, new: Sample) -> Finding:
        if self._alike(old.text, new.text):
            return Finding(Likeness.SAME)
        expected = self.recorded(0)
        if expected is None:
            is_near = self._counterparts(self._lines(old), self._lines(new), loosely=False) is not None
            return Finding(Likeness.UNSURE if is_near else Likeness.CHANGED)
        olds, lines, news = self._lines(old), self._lines(expected), self._lines(new)
        paired = self._counterparts(olds, lines, loosely=True)
        if paired is None:
            steady = Counter(lines) & Counter(olds)
            return Finding(Likeness.CHANGED if steady - Counter(news) else Likeness.UNSURE)
        if len(lines) != len(news):
            return Finding(Likeness.CHANGED)
        judge = _LineJudge(old, expected, new, functools.cache(functools.partial(self._again, len(lines))))
        worst = max(map(judge, range(len(lines)), paired, lines, news), default=Likeness.SAME)
        return Finding(worst, len(olds) - len(lines))

    def _again(self, count: int) -> list[str] | None:
        lines = self._lines(sample) if (sample := self.recorded(1)) else []
        return lines if len(lines) == count else None

    def _alike(self, old: str, new: str) -> bool:
        if first_difference(old, new) is None:
            return True
        return self.in_any_order and Counter(old.splitlines()) == Counter(new.splitlines())

    def _lines(self, sample: Sample) -> list[str]:
        lines = sample.text.split("\n")
        return sorted(lines, key=lambda line: (_outline(line), _timeless(line))) if self.in_any_order else lines

    def _counterparts(self, olds: list[str], lines: list[str], *, loosely: bool) -> list[str] | None:
        """For each line, the recorded one that it stands for."""
        if len(olds) == len(lines) and loosely:
            return olds
        if len(olds) != len(lines) and not self.may_lack_lines:
            return None
        for form in (_timeless, _outline) if loosely else (_timeless,):
            remaining = iter(zip(map(form, olds), olds, strict=True))
            found = [next((old for key, old in remaining if key == wanted), None) for wanted in map(form, lines)]
            if None not in found:
                return [line for line in found if line is not None]
        return None


def _timeless(line: str) -> str:
    return re.sub(rf"{_UUID}|{_MOMENT}|{_DURATION}|\b[0-9a-f]{{16,}}\b", "#", line)


def _outline(line: str) -> str:
    return _NUMBERED.sub("#", line)


@dataclass
class _LineJudge:
    old: Sample
    expected: Sample
    new: Sample
    again: Callable[[], list[str] | None]

    def __call__(self, number: int, old: str, expected: str, new: str) -> Likeness:
        if first_difference(old, new) is None:
            return Likeness.SAME
        is_readable = False
        for splitter in _SPLITTERS:
            olds, parts, news = (splitter.findall(line) for line in (old, expected, new))
            is_readable |= len(olds) == len(parts)
            if len(olds) == len(parts) == len(news):
                places = (place for place in range(len(olds)) if olds[place] != news[place])
                found = max(self._part(number, splitter, olds, parts, news, place) for place in places)
                # Two ids may have as many signs by chance, so a coarser split gets its say.
                if found is Likeness.SAME or not _signs_moved(olds, parts, news):
                    return found
        is_edited = is_readable and expected != new and (old == expected or not self._is_erratic(number, expected))
        return Likeness.CHANGED if is_edited else Likeness.UNSURE

    def _is_erratic(self, number: int, expected: str) -> bool:
        lines = self.again()
        return lines is not None and len(_SPLITTERS[-1].findall(lines[number])) != len(_SPLITTERS[-1].findall(expected))

    def _part(
        self, number: int, splitter: re.Pattern[str], olds: list[str], parts: list[str], news: list[str], place: int
    ) -> Likeness:
        old, expected, new, label = olds[place], parts[place], news[place], "".join(parts[max(place - 5, 0) : place])
        is_measure = _is_measure(expected, label) and _is_measure(new, label)
        if old == expected:
            # A coarse measure may come out the same twice.
            return Likeness.UNSURE if is_measure and not re.fullmatch(r"\d+ ?s\w*", old) else Likeness.CHANGED
        if _moved_with_the_clock(old, self.old, expected, self.expected):
            return Likeness.SAME if _moved_with_the_clock(old, self.old, new, self.new) else Likeness.CHANGED
        if is_measure or expected.isspace() or ((expected + new).isdigit() and _PROCESS.search(label)):
            return Likeness.SAME
        if (lines := self.again()) is None:
            return Likeness.UNSURE
        again = splitter.findall(lines[number])
        return Likeness.SAME if len(again) != len(parts) or again[place] != expected else Likeness.UNSURE


def _signs_moved(*splits: list[str]) -> bool:
    return any(
        len({*parts}) > 1 and not all(part[0].isalnum() for part in parts) for parts in zip(*splits, strict=True)
    )


def _is_measure(part: str, label: str) -> bool:
    return bool(re.fullmatch(_DURATION, part) or (_TIMED.search(label) and re.fullmatch(r"\d+(\.\d+)?(e-\d+)?", part)))


def _moved_with_the_clock(then: str, earlier: Sample, now: str, later: Sample) -> bool:
    """Whether two moments lie as far apart as their runs do. A form that we cannot read is taken to."""
    (first, step), (second, _) = _seconds(then), _seconds(now)
    if first is None or second is None:
        return bool(re.fullmatch(_MOMENT, then) and re.fullmatch(_MOMENT, now))
    slack = _SLACK_SECONDS + step
    return later.began - earlier.ended - slack <= second - first <= later.ended - earlier.began + slack


def _seconds(part: str) -> tuple[float | None, float]:
    """A moment as a Unix time, and how far its form, or summer time, may put it out."""
    if re.fullmatch(r"(?:1[6-9]|2\d)\d{8}(?:\.\d+|(?:\d{3}){1,3})?", part):
        return float(part[:10]), 0
    if re.match(r"\d{4}-\d\d-", part):
        with contextlib.suppress(ValueError, OverflowError):
            moment = datetime.datetime.fromisoformat(part)
            step = _DAY_SECONDS - 2 * _SLACK_SECONDS if len(part) == len("2000-01-01") else 0 if moment.tzinfo else 3600
            return moment.timestamp(), step
    return None, 0
