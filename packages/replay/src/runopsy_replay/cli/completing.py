"""What the shell offers for a run, a step, a tool or a dataset. An argument is known by the name in its help."""

import argparse
import contextlib
from collections.abc import Callable

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Store
from runopsy_replay.text.terminal import clean

Offers = dict[str, str]
"""Each word, with the description that zsh and fish show beside it."""
_MOST_RUNS = 50


def attach_completers(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for inner in action.choices.values():
                attach_completers(inner)
        elif action.dest == "dataset" or (action.dest == "name" and parser.prog.endswith(" dataset")):
            action.completer = _quietly(_datasets)  # type: ignore[attr-defined]
        elif offer := _BY_METAVAR.get(str(action.metavar)):
            action.completer = _quietly(offer)  # type: ignore[attr-defined]


def _quietly(offer: Callable[[str, argparse.Namespace], Offers]) -> Callable[..., Offers]:
    """A missing or damaged store must not print into the line that is being typed."""

    def completer(prefix: str, parsed_args: argparse.Namespace, **_: object) -> Offers:
        with contextlib.suppress(RunopsyError, OSError):
            return offer(prefix, parsed_args)
        return {}

    return completer


def _runs(prefix: str, typed: argparse.Namespace) -> Offers:
    store = Store(typed.store)
    ids = [run for run in store.ids() if run.startswith(prefix)]
    offers = {"last": "the newest run"}
    if len(ids) <= _MOST_RUNS:  # More would be slow to read, and too many to choose from.
        summaries = filter(None, map(store.summary, ids))
        offers |= {run.id: clean(f"{run.kind}, {run.status}") for run in summaries if prefix or run.kind != "stages"}
    return offers


def _steps(prefix: str, typed: argparse.Namespace) -> Offers:
    named = typed.run[0] if typed.run and isinstance(typed.run, list) else typed.run
    steps = Store(typed.store).load(named or "last").steps
    return {step.name: step.kind for step in steps if step.name.isprintable()}


def _tools(prefix: str, typed: argparse.Namespace) -> Offers:
    steps = _steps(prefix, typed) if hasattr(typed, "run") else {}
    return {name: kind for name, kind in steps.items() if kind != "model"}


def _datasets(prefix: str, typed: argparse.Namespace) -> Offers:
    from runopsy_replay.opening import open_project
    from runopsy_replay.suites.datasets import all_names

    return dict.fromkeys(all_names(open_project(typed.store)), "dataset")


_BY_METAVAR = {"RUN": _runs, "STEP": _steps, "TOOL": _tools}
