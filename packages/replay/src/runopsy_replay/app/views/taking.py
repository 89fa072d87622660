"""Bringing a run's files home: as a branch, a folder or a patch."""

from starlette.responses import Response

from runopsy_core.errors import RunopsyError
from runopsy_replay.app.site import Visit
from runopsy_replay.app.views.comparing import chosen_pair
from runopsy_replay.comparing.comparison import compare
from runopsy_replay.taking.patches import patch_between
from runopsy_replay.use_cases.taking import TakeRequest, take


def form(visit: Visit) -> Response:
    run = visit.run
    return visit.page(
        "take",
        same=[visit.command("take", run.id)],
        run=run,
        files=compare(visit.site.load(run.parent), run).files if run.parent else {},
    )


def take_files(visit: Visit) -> Response:
    way = "into" if visit.text("way") == "into" else "branch"
    if (place := visit.text(way)) is None:
        raise RunopsyError(f"Name the {'folder' if way == 'into' else 'branch'} to make.")
    request = TakeRequest.of(run=visit.run.id, **{way: place})
    if visit.text("preview"):
        return visit.answer(command=visit.command("take", *request.words()))
    return visit.answer(done=take(visit.site.project, request).text)


def patch(visit: Visit) -> Response:
    left, right = chosen_pair(visit)
    made = patch_between(left, right)
    # `git apply` passes over whatever stands before the first file.
    warning = b"A secret is masked in this patch, so it may not apply; `runopsy take` puts it back.\n\n"
    named = {"Content-Disposition": f'attachment; filename="{right.id[:8]}.patch"'}
    return Response(warning * made.has_masks + made.content, media_type="application/octet-stream", headers=named)
