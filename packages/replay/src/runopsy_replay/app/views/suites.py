"""Replays of many runs against today's code."""

from collections import Counter

from starlette.responses import RedirectResponse, Response

from runopsy_core.errors import RunopsyError
from runopsy_replay.app.site import Visit
from runopsy_replay.jobs.waiting import SuitePlan, same_command
from runopsy_replay.pages.reports import item_row, replay_summary
from runopsy_replay.suites import datasets, history
from runopsy_replay.suites.render import status_word
from runopsy_replay.use_cases.replaying import ReplayRequest

_ITEMS_A_PAGE = 100
_MOST_PAST = 50


def index(visit: Visit) -> Response:
    past = [experiment.document() for experiment in history.experiments(visit.store)[:_MOST_PAST]]
    return visit.page(
        "replays",
        same=[visit.command("replay", "--list")],
        live=any(it["status"] == "running" for it in past),
        past=[(it, Counter(map(status_word, it["items"]))) for it in past],
        datasets=datasets.all_names(visit.site.project),
        chosen=visit.every("run"),
    )


def plan(visit: Visit) -> Response:
    project, dataset, is_live = visit.site.project, visit.text("dataset"), bool(visit.text("live_model"))
    if dataset is not None and dataset not in datasets.all_names(project):  # The command takes any folder.
        raise RunopsyError(f"There is no dataset {dataset!r}; `runopsy dataset list` lists them.")
    most = visit.number("max_tokens") if is_live else None
    request = ReplayRequest.of(
        runs=visit.every("run"),
        dataset=dataset,
        live_model=is_live,
        max_tokens=most,
        check=visit.text("check"),
        live=visit.listed("live"),
        resume=visit.text("resume"),
    )
    planned = SuitePlan(project, request)
    visit.site.suite_plans[planned.id] = planned
    return visit.answer(go=f"/replays/plans/{planned.id}")


def _planned(visit: Visit) -> SuitePlan:
    if (planned := visit.site.suite_plans.get(visit.path["plan"])) is None:
        raise RunopsyError("The plan of a replay lasts until the app ends; plan it again under Replays.")
    return planned


def review(visit: Visit) -> Response:
    planned = _planned(visit)
    same, job = [same_command(visit.store, planned.request)], visit.board.jobs.get(planned.id)
    if job is None:
        items = [planned.job.preview(item) for item in planned.job.items[:20]]
        return visit.page("replay_plan", same=same, planned=planned, items=items)
    if job.standing.replay and not job.is_running and not job.standing.error:
        return RedirectResponse(f"/replays/{job.standing.replay}", 303)
    shown = {"name": planned.id, "back": "/replays", "unit": "item", "most": len(planned.job.items), "arms": {}}
    shown |= {"title": job.title, "standing": job.standing, "run": None, "can_go_on": False}
    return visit.page("progress", same=same, live=job.is_running, job=job, status=200, **shown)


def approve(visit: Visit) -> Response:
    planned = _planned(visit)
    planned.start(visit.board)
    return visit.answer(go=f"/replays/plans/{planned.id}")


def report(visit: Visit) -> Response:
    document, start = history.find(visit.store, visit.path["replay"]).document(), visit.number("from") or 0
    items = sorted(document["items"], key=lambda item: status_word(item) == "same")
    return visit.page(
        "replay",
        same=[visit.command("replay", "--resume" if document["status"] == "interrupted" else "--show", document["id"])],
        live=document["status"] == "running",
        summary=replay_summary({**document, "items": items}),
        document=document,
        items=[(item, item_row(0, item)) for item in items[start : start + _ITEMS_A_PAGE]],
        start=start,
        total=len(items),
        size=_ITEMS_A_PAGE,
    )
