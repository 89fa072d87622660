"""Two runs side by side: a fork beside its parent as it streams in, or any other two."""

from collections.abc import Iterator
from dataclasses import dataclass

from starlette.responses import Response

from runopsy_core.errors import RunopsyError
from runopsy_core.files.restore import has_checkpoint
from runopsy_core.run.model import Step
from runopsy_core.store.runs import Run
from runopsy_replay.app.exchanges import ShownRequest
from runopsy_replay.app.family import family_of
from runopsy_replay.app.holds import hold_of
from runopsy_replay.app.images import without_images
from runopsy_replay.app.site import Visit
from runopsy_replay.comparing.comparison import Comparison, StepDiff, compare
from runopsy_replay.pages.page import Section
from runopsy_replay.pages.steps import Timeline
from runopsy_replay.pages.texts import side_by_side
from runopsy_replay.pages.timelines import compared_endings, compared_files
from runopsy_replay.views.diff import diff_outline, row_groups
from runopsy_replay.views.fork_changes import changes_made

_ROWS_A_PAGE = 100
_LONGEST_UNFOLDED = 4


@dataclass
class Side:
    step: Step
    summary: str
    depth: int


@dataclass
class Pair:
    change: str
    """As a `StepDiff` has it; `waiting` where a fork has not come that far, and `folded` for many that are the same."""
    left: Side | None = None
    right: Side | None = None
    sections: tuple[Section, ...] = ()
    detail: str | None = None
    count: int = 1


class _Pairing:
    def __init__(self, diff: Comparison, is_live: bool) -> None:
        self._diff, self._is_live = diff, is_live
        self._left, self._right = Timeline(diff.left), Timeline(diff.right)
        self._shown: set[tuple[str, str, str]] = set()

    def pairs(self, group: list[StepDiff]) -> list[Pair]:
        if len(group) > _LONGEST_UNFOLDED:
            return [Pair("folded", count=len(group) - 2), *map(self._pair, group[-2:])]
        return list(map(self._pair, group))

    def _pair(self, row: StepDiff) -> Pair:
        sides = [(self._left, row.left), (self._right, row.right)]
        left, right = (_side(timeline, index) if index else None for timeline, index in sides)
        if self._is_live and (right is None or right.step.status == "in_doubt"):
            return Pair("waiting", left, right)
        if not (row.change == "changed" and left and right):
            return Pair(row.change, left, right)
        sections = tuple(self._differences(ShownRequest(left.step), ShownRequest(right.step)))
        return Pair("changed", left, right, sections, None if sections else row.detail)

    def _differences(self, old: ShownRequest, new: ShownRequest) -> Iterator[Section]:
        texts: list[tuple[str, str | None, str | None]] = [("Arguments", old.settings, new.settings)]
        if old.messages and new.messages:
            # Every request carries these again, and with them the same difference.
            standing = [("System prompt", old.system, new.system), ("Settings", old.settings, new.settings)]
            texts = [*(it for it in standing if it not in self._shown), ("Newly sent", old.news, new.news)]
            self._shown.update(standing)
        texts.append(("Reply" if new.step.kind == "model" else "Result", old.reply, new.reply))
        return (Section(title, side_by_side(a, b, most=80)) for title, a, b in texts if a != b)


def _side(timeline: Timeline, index: int) -> Side:
    step = timeline.run.step(index)
    return Side(step, without_images(timeline.summary(step)), timeline.run.depth_of(step))


def chosen_pair(visit: Visit) -> tuple[Run, Run]:
    """One fork stands beside its parent. Of two runs, the first named, or the older, is on the left."""
    runs = [visit.site.load(name) for name in visit.every("run")[:3]]
    if len(runs) == 1 and runs[0].parent:
        return visit.site.load(runs[0].parent), runs[0]
    if len(runs) != 2:
        raise RunopsyError("Choose two runs in the list to compare them, or open a fork.")
    if visit.text("order") == "time":
        runs.sort(key=lambda run: run.header.started)
    return runs[0], runs[1]


def runs(visit: Visit) -> Response:
    left, right = chosen_pair(visit)
    plan = getattr(right.header, "plan", None) if right.kind == "fork" else None
    job = visit.board.jobs.get(str(plan))
    is_live = "running" in (left.status, right.status) or bool(job and job.is_running)
    diff = compare(left, right)
    groups, start, pairing = row_groups(diff), visit.number("from") or 0, _Pairing(diff, is_live)
    is_fork = right.parent == left.id
    return visit.page(
        "compare",
        same=[visit.command("diff", *([right.id] if is_fork else [left.id, right.id]))],
        live=is_live,
        diff=diff,
        is_fork=is_fork,
        changes=changes_made(right) if is_fork and not is_live else [],
        pairs=[pair for group in groups[start : start + _ROWS_A_PAGE] for pair in pairing.pairs(group)],
        start=start,
        total=len(groups),
        size=_ROWS_A_PAGE,
        endings=[] if is_live else compared_endings(diff),
        files=[] if is_live else list(compared_files(diff)),
        caveats=[] if is_live else diff_outline(diff).caveats,
        hold=hold_of(visit.site.project, right),
        family=family_of(right),
        has_files=has_checkpoint(right),
        job=job,
        plan=plan,
    )


def requests(visit: Visit) -> Response:
    """All that the model was sent at one step of each run."""
    left, right = chosen_pair(visit)
    old, new = left.find(visit.exact("left")), right.find(visit.exact("right"))
    sent = ShownRequest(old), ShownRequest(new)
    texts = [("Messages", *(it.whole for it in sent)), ("Model, tools and settings", *(it.settings for it in sent))]
    return visit.page(
        "sent",
        same=[visit.command("show", run.id, "--at", step.index) for run, step in ((left, old), (right, new))],
        sides=[f"Run {run.id[:8]}, step {step.index}" for run, step in ((left, old), (right, new))],
        sections=[Section(title, side_by_side(before, after, most=4000)) for title, before, after in texts],
        back=f"/compare?run={left.id}&run={right.id}",
    )
