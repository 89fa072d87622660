"""Compares all else that a replay did, once it has made the recorded calls, and lists what cannot be compared.

What a program prints and writes may hold times, ids, and the work of tools that a replay does not run. So a difference
there counts against today's code only if the recorded code, replayed, does not show it too.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from runopsy_core.run.identity import first_difference
from runopsy_core.run.implicit import UNKNOWN, AlteredAttributes, differing_paths, field_of, unknown_parts
from runopsy_core.run.records import Stop, Uncompared, called_function, stop
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import map_strings, opaque_types
from runopsy_replay.comparing.writings import END, Writing, Writings, steady
from runopsy_replay.forks.owner.outcome import PROGRAM, at_end

Baseline = Callable[[], Run | None]
"""Gives a replay of the recorded code, or None where that code is no longer to be had."""


@dataclass
class Ending:
    difference: Stop | None = None
    not_compared: list[Uncompared] = field(default_factory=list)
    unsteady_output: Stop | None = None
    """How the printed output differs, where today's code is not the cause."""
    tool_lines: int = 0
    """The recorded lines of output that were taken to be tools' own."""

    def leave_out(self, what: str, step: int | None = None) -> None:
        self.not_compared.append(Uncompared(step=step, what=what))


def compare_endings(source: Run, replay: Run, baseline: Baseline) -> Ending:
    ending, baseline = Ending(), functools.cache(baseline)
    _list_arguments(source, ending)
    if source.status not in ("ok", "failed"):
        if source.status != "held":
            ending.leave_out(f"the ending, since the recorded run is {source.status}")
        return ending
    ending.difference = _other_failure(source, replay) or _other_value(source, replay, ending)
    ending.difference = ending.difference or _other_body(source, replay, baseline, ending)
    if ending.difference is None:
        ending.difference = _WritingsComparison(source, replay, baseline, ending).first_difference()
    return ending


def _list_arguments(source: Run, ending: Ending) -> None:
    altered, listed = AlteredAttributes(source.steps), set()
    for step in source.steps:
        if step.parent and not source.by_index.get(step.parent, step).facts.get("scope"):
            continue  # It was served with the tool around it.
        for what in (*unknown_parts(step), *altered.left_out(step)):
            if (step.name, what) not in listed:
                listed.add((step.name, what))
                ending.leave_out(f"in {step.name}: {what}", step.index)


def replaced_results(replay: Run) -> list[int]:
    """The recorded wire steps whose bodies gave another result. The model was given the recorded one."""
    return [step.counterpart for step in replay.steps if step.counterpart and step.facts.get("body_differed")]


def _other_body(source: Run, replay: Run, baseline: Baseline, ending: Ending) -> Stop | None:
    differing = [index for index in replaced_results(replay) if not source.step(index).facts.get("given")]
    if not differing or source.header.gateway:
        return None
    then = baseline()
    for step in map(source.step, differing):
        if then is None:
            ending.leave_out(f"the result of {step.name}, whose body gave another", step.index)
        elif step.index not in replaced_results(then):
            return stop("diverged", "call", step.name, "today's code gives another result", step.index, "result")
    return None


def _other_failure(source: Run, replay: Run) -> Stop | None:
    errors = (map_strings(run.error, functools.partial(steady, run=run)) for run in (source, replay))
    codes = (run.ending.get("exit_code") for run in (source, replay))
    return (at_end("error", *errors) or at_end("exit_code", *codes)) if source.status == "failed" else None


def _other_value(source: Run, replay: Run, ending: Ending) -> Stop | None:
    """In the objects that a function returned, whose content its output does not hold."""
    then, now = (run.notes.get("output_content", {}).get("parts") for run in (source, replay))
    if then is None:
        for name in opaque_types(source.output_tree):
            ending.leave_out(f"in the output: a value of type {name}")
        return None
    for path, part in then.items():
        if part.startswith(UNKNOWN):
            ending.leave_out(f"{field_of(path)}, of type {part[1:]}")
    other = next(map(field_of, differing_paths(then, now or {})), None)
    return stop("diverged", "ending", PROGRAM, f"{other} is not what it was", field=other) if other else None


class _WritingsComparison:
    def __init__(self, source: Run, replay: Run, baseline: Baseline, ending: Ending) -> None:
        self._source, self._replay, self._find_baseline, self._ending = source, replay, baseline, ending
        self._then, self._now = Writings(source, source), Writings(replay, source)
        self._concurrent = len({(step.parent, step.after) for step in source.steps}) < len(source.steps)
        self._has_tools = any(step.kind == "tool" for step in source.steps)

    @functools.cached_property
    def _baseline(self) -> Writings | None:
        run = self._find_baseline()
        if run is None:
            return None
        return self._now if run is self._replay else Writings(run, self._source)

    def first_difference(self) -> Stop | None:
        unsteady: set[str | None] = set()
        for place in self._places():
            if place.path in unsteady and place.before != END:
                continue
            old, new = self._then.text(place), self._now.text(place)
            if self._alike(old, new):
                continue
            difference = at_end(place.field, old, new)
            if self._is_todays_doing(place, old, new):
                return difference
            if place.path is None:
                self._explain_output(old, new, difference)
            elif place.path not in unsteady:
                self._ending.leave_out(f"the file {place.path}, which the recorded code does not write alike either")
            unsteady.add(place.path)
        return None

    def _places(self) -> Iterator[Writing]:
        places = self._then.places | (self._now.places if self._source.sight.all_files else set())
        if self._concurrent:
            places = {Writing(place.path) for place in places}
        for place in sorted(places, key=lambda place: (place.before, place.path)):
            if self._then.entry(place) != self._now.entry(place):
                yield place
        if not called_function(self._source.entry):
            yield Writing(None)

    def _alike(self, old: str, new: str) -> bool:
        """Threads and tasks take turns as they please, so with them the order of lines does not count."""
        if first_difference(old, new) is None:
            return True
        return self._concurrent and Counter(old.splitlines()) == Counter(new.splitlines())

    def _is_todays_doing(self, place: Writing, old: str, new: str) -> bool:
        if self._baseline is None:
            return not (self._has_tools and self._lacks_only_lines(old, new))
        expected = self._baseline.text(place)
        if self._alike(expected, new):
            return False
        recorded = set(old.splitlines())
        lines, steady_lines = new.splitlines(), [line for line in expected.splitlines() if line in recorded]
        is_steady = len(steady_lines) == len(expected.splitlines())
        return is_steady or len(lines) != len(expected.splitlines()) or bool(Counter(steady_lines) - Counter(lines))

    def _lacks_only_lines(self, old: str, new: str) -> bool:
        if self._concurrent:
            return not Counter(new.splitlines()) - Counter(old.splitlines())
        remaining = iter(old.splitlines())
        return all(line in remaining for line in new.splitlines())

    def _explain_output(self, old: str, new: str, difference: Stop | None) -> None:
        letters = iter(old)
        if self._has_tools and self._baseline and self._lacks_only_lines(old, new):
            self._ending.tool_lines = len(old.splitlines()) - len(new.splitlines())
        elif self._has_tools and all(letter in letters for letter in new):
            self._ending.leave_out("the printed output, since what tools printed cannot be told from the rest")
        else:
            self._ending.unsteady_output = difference
            self._ending.leave_out("the printed output, which the recorded code does not print alike either")
