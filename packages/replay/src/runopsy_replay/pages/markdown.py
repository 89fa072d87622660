"""Plans and diffs as GitHub-flavoured Markdown. Recorded text can make no link, image, mention or markup."""

import re
from collections.abc import Sequence

from runopsy_replay.comparing.comparison import Comparison
from runopsy_replay.planning.plan import Plan
from runopsy_replay.planning.render import plan_outline
from runopsy_replay.text.outline import Outline, Table
from runopsy_replay.text.terminal import clean
from runopsy_replay.views.diff import diff_outline

_WORD = re.compile(r"(\(?)`([^`]+)`(?=[\s.,;:)]|$)([.,;:)]?)|\S+")
_RECORDED_LINE = re.compile(r"((?:Change|Check): )(?!none;)(.*)", re.DOTALL)
_ACTIVE = re.compile(r"[\\`*\[\]<&~$@#|]|://|www\.|:[\w+-]+:|(?<![^\W_])_|_(?![^\W_])", re.IGNORECASE)


def _code(text: str) -> str:
    """A backslash does not stop GitHub from linking an address or a mention; a code span does."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text.strip() else ""


def _prose(text: str) -> str:
    def word(match: re.Match[str]) -> str:
        if match[2]:
            return match[1] + _code(match[2]) + match[3]
        return _code(match[0]) if _ACTIVE.search(match[0]) else match[0]

    return _WORD.sub(word, clean(text))


def _line(text: str) -> str:
    """JSON or a command goes in one span; word by word it would be a patchwork."""
    match = _RECORDED_LINE.fullmatch(text)
    return match[1] + _code(clean(match[2])) if match else _prose(text)


def _table(table: Table) -> str:
    rows = [
        [_code(clean(cell)) if column in table.recorded else _prose(cell) for column, cell in enumerate(row)]
        for row in table.rows
    ]
    lines = [table.columns, ["---"] * len(table.columns), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _render(outline: Outline) -> str:
    blocks = [f"### {_prose(outline.title)}", *map(_line, outline.lines)]
    if outline.caveats:
        blocks += ["**Caveats**", "\n".join(f"- {_prose(caveat)}" for caveat in outline.caveats)]
    return "\n\n".join([*blocks, *(_table(table) for table in outline.tables if table.rows)])


def plan_markdown(plan: Plan, notes: Sequence[str] = ()) -> str:
    return _render(plan_outline(plan, notes))


def diff_markdown(diff: Comparison) -> str:
    return _render(diff_outline(diff))
