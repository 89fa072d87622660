"""What every page is made of, and the one template that draws it."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

from runopsy_core.store.summaries import RunSummary
from runopsy_replay.pages.plot import Plot
from runopsy_replay.pages.texts import Line, cut_words, visible
from runopsy_replay.text.outline import templates
from runopsy_replay.text.terminal import clean

_MOST_CUT_LETTERS = 50_000


class Section(NamedTuple):
    title: str
    content: str | list[Line]
    """One text, or two side by side."""


class PageRow(NamedTuple):
    number: int
    name: str
    action: str
    summary: str
    reason: str = ""
    sections: Sequence[Section] = ()
    depth: int = 0
    span: tuple[float, float] | None = None
    """When it began and ended, as shares of the run."""
    notable: bool = False
    label: str = ""
    """In place of the number, where that belongs to another run."""


@dataclass
class Page:
    title: str
    status: str = ""
    lines: Sequence[str] = ()
    for_real: Sequence[str] = ()
    """What a plan does to the world."""
    caveats: Sequence[str] = ()
    tree: Sequence[tuple[int, RunSummary]] = ()
    current: Sequence[str] = ()
    """The runs of the tree that this page is about."""
    plot: Plot | None = None
    rows_title: str = "Steps"
    rows: Sequence[PageRow] = ()
    focus: int = 0
    """The place in `rows` to open at."""
    sides: tuple[str, str] = ("Before", "After")
    sections: list[Section] = field(default_factory=list)


def drawable(sections: Sequence[Section]) -> list[Any]:
    """As `section` in parts.js takes them."""
    return [(clean(title), visible(content) if isinstance(content, str) else content) for title, content in sections]


def _left_out(row: PageRow) -> dict[str, object]:
    """For the search: the words that the page cuts from a row, and whether there are others still."""
    words = " ".join(cut_words(content) for _, content in row.sections if isinstance(content, str)).strip()
    folded = any(line[0] == "folded" for _, lines in row.sections if isinstance(lines, list) for line in lines)
    return {"cut": words[:_MOST_CUT_LETTERS], "partly": folded or len(words) > _MOST_CUT_LETTERS}


def _asset(suffix: str) -> str:
    return "".join((files(__package__) / (name + suffix)).read_text(encoding="utf-8") for name in ("parts", "page"))


def render(page: Page) -> str:
    script, style = _asset(".js"), _asset(".css")
    rows = [
        {
            **row._asdict(),
            **{key: clean(getattr(row, key)) for key in ("name", "action", "summary", "reason")},
            "sections": drawable(row.sections),
            **_left_out(row),
        }
        for row in page.rows
    ]
    data = {"rows": rows, "focus": page.focus, "sides": [*map(clean, page.sides)], "sections": drawable(page.sections)}
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return str(
        templates(__package__)
        .get_template("page.html")
        .render(page=page, data=data, script=script, script_hash=script_hash, style=style)
    )
