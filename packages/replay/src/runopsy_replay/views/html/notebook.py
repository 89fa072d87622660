"""Plans and diffs for a notebook cell: plain tables with no script, which take the notebook's theme."""

from runopsy_replay.comparison import Diff
from runopsy_replay.planning.plan import Plan
from runopsy_replay.views.html.page import templates
from runopsy_replay.views.outlines import Outline, diff_outline, plan_outline


def _fragment(outline: Outline) -> str:
    return templates().get_template("notebook.html").render(outline=outline)


def plan_fragment(plan: Plan) -> str:
    return _fragment(plan_outline(plan))


def diff_fragment(diff: Diff) -> str:
    return _fragment(diff_outline(diff))
