"""A run as a conversation, a thread of them, and one step in full."""

import json

from starlette.responses import Response

from runopsy_core.errors import RunopsyError
from runopsy_core.files.restore import has_checkpoint
from runopsy_core.store.runs import Run
from runopsy_replay.app.cards import cards_of
from runopsy_replay.app.exchanges import ShownRequest, said_in
from runopsy_replay.app.family import changes_of, family_of
from runopsy_replay.app.holds import hold_of
from runopsy_replay.app.images import images_of
from runopsy_replay.app.site import Visit
from runopsy_replay.app.waterfall import waterfall
from runopsy_replay.experiments import shelf
from runopsy_replay.finding.search import thread_turns
from runopsy_replay.finding.words import find_words
from runopsy_replay.suites import history
from runopsy_replay.views.runs import error_lines, run_caveats
from runopsy_replay.views.steps import step_document

STEPS_A_PAGE = 100
_TURNS_A_PAGE = 20
_MOST_HITS = 100


def _first_place(visit: Visit, run: Run) -> int:
    """A run that is being recorded opens at its end, and its page then asks for `end`, to stay there."""
    place = len(run.steps) - 1 if run.status == "running" or visit.text("end") else 0
    if at := visit.text("at"):
        place = run.steps.index(run.find(at))
    return max(0, place) // STEPS_A_PAGE * STEPS_A_PAGE


def conversation(visit: Visit) -> Response:
    run, words = visit.run, visit.text("find")
    start, family = _first_place(visit, run), family_of(run)
    row, found = family.rows.get(run.id), find_words(run, words) if words else None
    return visit.page(
        "run",
        same=[visit.command("show", run.id, "--conversation")],
        live=run.status == "running",
        run=run,
        row=row,
        changes=changes_of(visit.store, row) if row else [],
        cards=cards_of(run, start, start + STEPS_A_PAGE),
        start=start,
        end=min(len(run.steps), start + STEPS_A_PAGE),
        size=STEPS_A_PAGE,
        found=found,
        excerpts={hit.step.index: hit.excerpt for hit in found.hits} if found else {},
        most_hits=_MOST_HITS,
        caveats=run_caveats(run),
        errors=error_lines(run),
        hold=hold_of(visit.site.project, run),
        timeline=waterfall(run.steps),
        family=family,
        begun=shelf.begun_on(visit.store, run.id),
        replays=history.unfinished_with(visit.store, run.id),
        has_files=has_checkpoint(run),
    )


def thread(visit: Visit) -> Response:
    turns, start = thread_turns(visit.run), visit.number("from") or 0
    return visit.page(
        "thread",
        same=[visit.command("show", visit.run.id, "--thread")],
        live=any(turn.status == "running" for turn in turns),
        name=visit.run.lineage[-1].tags.get("thread", visit.run.id),
        turns=[(turn, cards_of(turn, 0, STEPS_A_PAGE)) for turn in turns[start : start + _TURNS_A_PAGE]],
        start=start,
        total=len(turns),
        size=_TURNS_A_PAGE,
        most_steps=STEPS_A_PAGE,
    )


def step(visit: Visit) -> Response:
    run = visit.run
    shown = run.step(visit.path["step"])
    exchange = ShownRequest(shown)
    return visit.page(
        "step",
        same=[visit.command("show", run.id, "--at", shown.index)],
        run=run,
        step=shown,
        messages=[(message.role, said_in(message)) for message in exchange.messages],
        given=exchange.settings,
        result=exchange.reply,
    )


def step_json(visit: Visit) -> Response:
    document = step_document(visit.run.step(visit.path["step"]))
    return Response(json.dumps(document, indent=2), media_type="application/json")


def image(visit: Visit) -> Response:
    images, number = images_of(visit.run.step(visit.path["step"])), visit.path["image"]
    if number >= len(images):
        raise RunopsyError("That step has no such image.")
    return Response(images[number].data, media_type=images[number].media_type)
