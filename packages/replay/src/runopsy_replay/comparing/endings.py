"""Compares all else that a replay did, once it has made the recorded calls, and lists what cannot be compared.

What a program prints, writes and sends may hold times, ids, and the work of tools that a replay does not run. So a
difference there counts against today's code only if the recorded code, replayed, does not show it too.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from runopsy_adapter.wire.conversation import as_text
from runopsy_core.run.implicit import UNKNOWN, AlteredAttributes, differing_paths, field_of, unknown_parts
from runopsy_core.run.records import Stop, Uncompared, stop
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import opaque_types, plain
from runopsy_replay.comparing.noise import Finding, Likeness, Sample, TextJudge
from runopsy_replay.comparing.surroundings import Surroundings, has_moved, surroundings_in
from runopsy_replay.comparing.unrun_code import untried_edits
from runopsy_replay.comparing.writings import END, Writing, Writings, steady
from runopsy_replay.forks.owner.outcome import PROGRAM, at_end, gives_text
from runopsy_replay.routing.gateway_prefix import OVERLOOKED
from runopsy_replay.routing.steadying import VARIES, Varying

Baseline = Callable[[int], Run | None]
"""Gives the first, or the second, replay of the recorded code; None where that code is no longer to be had."""


@dataclass
class Ending:
    difference: Stop | None = None
    not_compared: list[Uncompared] = field(default_factory=list)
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
    ending.difference = _other_value(source, replay, ending) or _Comparison(source, replay, baseline, ending).first()
    if ending.difference is None:
        ending.not_compared += untried_edits(source, replay)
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


def _results(run: Run) -> dict[int, str]:
    steps = (step for step in run.steps if step.counterpart and step.facts.get("body_differed"))
    return {step.counterpart or 0: step.facts.get("body_gave", "") for step in steps}


def _overlooked(run: Run) -> dict[tuple[int, str], tuple[str, str]]:
    """By step and field: the recorded text, and what was sent in its place."""
    return {(step, name): (old, new) for step, name, old, new in run.vault.get(run.notes.get(OVERLOOKED)) or ()}


class _Comparison:
    def __init__(self, source: Run, replay: Run, baseline: Baseline, ending: Ending) -> None:
        self._source, self._replay, self._baseline, self._ending = source, replay, baseline, ending
        self._varying = Varying(replay.notes.get(VARIES, ()))
        self._concurrent = len({(step.parent, step.after) for step in source.steps}) < len(source.steps)
        self._has_tools = any(step.kind == "tool" and not step.is_wire for step in source.steps)
        self._writings = functools.cache(lambda run: Writings(run, source))

    def first(self) -> Stop | None:
        parts = (self._failure, self._requests, self._left_out, self._bodies, self._surroundings, self._written)
        return next(filter(None, (part() for part in parts)), None)

    def _judge(self, text_of: Callable[[Run], str], *, is_written: bool = False) -> Finding:
        def sample(run: Run) -> Sample:
            began = run.lineage[-1].header.recorded_at if run is self._source else run.header.started
            ended = max(began, run.ending.get("ended") or 0)
            return Sample(self._varying.masked(steady(text_of(run), run)), began, ended)

        def recorded(number: int) -> Sample | None:
            return sample(run) if (run := self._baseline(number)) else None

        judge = TextJudge(recorded, is_written and self._concurrent, is_written and self._has_tools)
        return judge.judge(sample(self._source), sample(self._replay))

    def _differs(self, what: str, text_of: Callable[[Run], str], step: int | None = None) -> bool:
        likeness = self._judge(text_of).likeness
        if likeness is Likeness.UNSURE:
            self._leave_out(what, step)
        return likeness is Likeness.CHANGED

    def _leave_out(self, what: str, step: int | None = None) -> None:
        why = "the recorded code does not repeat either" if self._baseline(0) else "differs, perhaps by itself"
        if all(part["what"] != f"{what}, which {why}" for part in self._ending.not_compared):
            self._ending.leave_out(f"{what}, which {why}", step)

    def _failure(self) -> Stop | None:
        runs = (self._source, self._replay)
        if self._source.status != "failed":
            return None
        if self._differs("the error", lambda run: as_text(run.error)):
            return at_end("error", *(run.error for run in runs))
        return at_end("exit_code", *(run.ending.get("exit_code") for run in runs))

    def _requests(self) -> Stop | None:
        """What the gateway passed over to find each request's place."""
        overlooked = functools.cache(_overlooked)
        for (index, name), (old, new) in overlooked(self._replay).items():
            step = self._source.step(index)

            def sent(run: Run, key: tuple[int, str] = (index, name), old: str = old) -> str:
                return old if run is self._source else overlooked(run).get(key, (old, old))[1]

            if self._differs(f"in {step.name}: {name}", sent, index):
                found = None if name.startswith("headers.") else at_end(name, old, new)
                reason = found["reason"] if found else f"{name} is not what it was"
                return stop("diverged", "call", step.name, reason, index, name)
        return None

    def _left_out(self) -> Stop | None:
        """Behind the gateway a tool may leave out a read, if a cache is the cause and today's code is not."""
        source = self._source
        if not source.header.gateway or source.coding_agent or self._replay.divergence:
            return None
        made = {step.counterpart for step in self._replay.steps}
        for step in (it for it in source.steps if it.index not in made and not it.is_wire):
            if (then := self._baseline(0)) and any(it.counterpart == step.index for it in then.steps):
                return stop("diverged", "call", step.name, "today's code does not make this call", step.index, "call")
        return None

    def _bodies(self) -> Stop | None:
        """A coding agent's tools are not the code under test."""
        results = functools.cache(_results)
        for step in map(self._source.step, () if self._source.coding_agent else results(self._replay)):

            def gave(run: Run, index: int = step.index) -> str:
                recorded = as_text(plain(self._source.step(index).result_tree))
                return recorded if run is self._source else results(run).get(index, recorded)

            if not step.facts.get("given") and self._differs(f"the result of {step.name}", gave, step.index):
                found = at_end("result", gave(self._source), gave(self._replay))
                reason = f"today's code gives another {found['reason'] if found else 'result'}"
                return stop("diverged", "call", step.name, reason, step.index, "result")
        return None

    def _surroundings(self) -> Stop | None:
        source, found = self._source, surroundings_in(self._replay)
        moved = [index for index, now in found.items() if has_moved(source.step(index), source, now)]
        statements = [index for index in found if source.step(index).kind == "sql"]
        if not (moved or statements):
            return None
        expected = surroundings_in(then) if (then := self._baseline(0)) else {}
        for index in sorted(found.keys() & expected.keys()):
            for name, old, new in zip(Surroundings._fields, expected[index], found[index], strict=True):
                if self._varying.masked(old) != self._varying.masked(new):
                    reason = f"{name}: {old or '(none)'} -> {new or '(none)'}"
                    return stop("diverged", "call", source.step(index).name, reason, index, name)
        if statements and not then:
            self._ending.leave_out("the statements' settings and commits, since the recorded code is gone")
        for server, index in {found[index].server: index for index in reversed(moved)}.items():
            self._ending.leave_out(f"the server, which is {server} today and was another", index)
        return None

    def _written(self) -> Stop | None:
        unsteady: set[str | None] = set()
        for place in self._places():
            if place.path in unsteady and place.before != END:
                continue

            def text(run: Run, place: Writing = place) -> str:
                return self._writings(run).text(place)

            found = self._judge(text, is_written=True)
            if found.likeness is Likeness.CHANGED:
                return at_end(place.field, text(self._source), text(self._replay))
            if found.likeness is Likeness.UNSURE:
                self._leave_out("the printed output" if place.path is None else f"the file {place.path}")
                unsteady.add(place.path)
            if place.path is None:
                self._ending.tool_lines = found.missing_lines
        return None

    def _places(self) -> Iterator[Writing]:
        then, now = self._writings(self._source), self._writings(self._replay)
        places = then.places | (now.places if self._source.sight.all_files else set())
        if self._concurrent:
            places = {Writing(place.path) for place in places}
        for place in sorted(places, key=lambda place: (place.before, place.path)):
            if then.entry(place) != now.entry(place):
                yield place
        # A coding agent prints the replies that it was served, in a form that its version and its terminal decide.
        if gives_text(self._source.entry) and not self._source.coding_agent:
            yield Writing(None)
