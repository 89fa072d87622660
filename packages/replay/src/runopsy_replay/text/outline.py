"""Plans and diffs as a title, caveats and short tables, for Markdown, notebooks and the top of a page."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from runopsy_replay.text.terminal import clean

MOST_ROWS = 100
"""Keeps Markdown within a pull request's comment, and a notebook's cell light."""


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    recorded: Sequence[int] = ()
    """The columns that hold recorded text, not our own words."""


class Outline(NamedTuple):
    title: str
    lines: list[str]
    caveats: list[str]
    tables: list[Table]

    def fragment(self) -> str:
        """For a notebook's cell: plain tables with no script, which take the notebook's theme."""
        return str(templates(__package__).get_template("notebook.html").render(outline=self))


@functools.cache
def templates(package: str) -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: clean(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    return environment


def first_rows(rows: Iterable[tuple[str, ...]], total: int) -> list[tuple[str, ...]]:
    shown = list(itertools.islice(rows, MOST_ROWS))
    if total > len(shown):
        shown.append((f"and {total - len(shown):,} more", *[""] * (len(shown[0]) - 1)))
    return shown
