"""What every page is made of, and the one template that draws it."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

from runopsy_core.layout import RunSummary
from runopsy_replay.pages.plot import Plot
from runopsy_replay.pages.texts import Line, visible
from runopsy_replay.text.outline import templates
from runopsy_replay.text.terminal import clean


class Section(NamedTuple):
    title: str
    content: str | list[Line]
    """One text, or two side by side."""


class Row(NamedTuple):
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


@dataclass
class Page:
    title: str
    status: str = ""
    lines: Sequence[str] = ()
    caveats: Sequence[str] = ()
    tree: Sequence[tuple[int, RunSummary]] = ()
    current: Sequence[str] = ()
    """The runs of the tree that this page is about."""
    plot: Plot | None = None
    rows_title: str = "Steps"
    rows: Sequence[Row] = ()
    focus: int = 0
    """The place in `rows` to open at."""
    sides: tuple[str, str] = ("Before", "After")
    sections: list[Section] = field(default_factory=list)


def _sections(sections: Sequence[Section]) -> list[Any]:
    return [(clean(title), visible(content) if isinstance(content, str) else content) for title, content in sections]


def render(page: Page) -> str:
    script, style = ((files(__package__) / name).read_text(encoding="utf-8") for name in ("page.js", "page.css"))
    rows = [
        {
            **row._asdict(),
            **{key: clean(getattr(row, key)) for key in ("name", "action", "summary", "reason")},
            "sections": _sections(row.sections),
        }
        for row in page.rows
    ]
    data = {"rows": rows, "focus": page.focus, "sides": [*map(clean, page.sides)], "sections": _sections(page.sections)}
    script_hash = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return str(
        templates(__package__)
        .get_template("page.html")
        .render(page=page, data=data, script=script, script_hash=script_hash, style=style)
    )
