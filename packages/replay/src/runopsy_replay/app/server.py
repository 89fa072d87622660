"""The routes, and the server on loopback."""

import contextlib
import json
import socket
from collections.abc import Callable
from importlib.resources import files

import uvicorn
from pydantic import ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from runopsy_core.errors import Refused, RunopsyError, describe_os_error
from runopsy_replay.app.advice import with_controls
from runopsy_replay.app.door import Door
from runopsy_replay.app.site import Site, Visit
from runopsy_replay.app.views import comparing, editing, listing, plans, reading, suites, taking
from runopsy_replay.jobs.board import Board
from runopsy_replay.operations.project import Project
from runopsy_replay.suites.running import describe_failure

View = Callable[[Visit], Response]
_MOST_BODY_BYTES = 32 << 20
_ASSETS = {
    "app.css": ("text/css", ["pages/parts.css", "app/static/app.css"]),
    "app.js": (
        "text/javascript",
        [
            "pages/parts.js",
            "app/static/live.js",
            "app/static/forms.js",
            "app/static/lists.js",
            "app/static/keys.js",
            "app/static/texts.js",
        ],
    ),
    "theme.js": ("text/javascript", ["app/static/theme.js"]),
    "icon.svg": ("image/svg+xml", ["app/static/icon.svg"]),
}


def _asset(visit: Visit) -> Response:
    if (asset := _ASSETS.get(visit.path["name"])) is None:
        return _nowhere(visit)
    return Response(b"".join((files("runopsy_replay") / name).read_bytes() for name in asset[1]), media_type=asset[0])


def _nowhere(visit: Visit) -> Response:
    return visit.page("error", status=404, message="The app has no page at this address.")


_ROUTES: list[tuple[str, str, View]] = [
    ("GET", "/", listing.runs),
    ("GET", "/threads", listing.threads),
    ("GET", "/runs/{run}", reading.conversation),
    ("GET", "/runs/{run}/thread", reading.thread),
    ("GET", "/runs/{run}/steps/{step:int}", reading.step),
    ("GET", "/runs/{run}/steps/{step:int}/json", reading.step_json),
    ("GET", "/runs/{run}/steps/{step:int}/images/{image:int}", reading.image),
    ("GET", "/runs/{run}/steps/{step:int}/fork", editing.fork_form),
    ("POST", "/runs/{run}/steps/{step:int}/fork", editing.plan_fork),
    ("POST", "/runs/{run}/steps/{step:int}/go-on", editing.plan_going_on),
    ("GET", "/experiment", editing.shared_steps),
    ("GET", "/runs/{run}/take", taking.form),
    ("POST", "/runs/{run}/take", taking.take_files),
    ("GET", "/compare/patch", taking.patch),
    ("GET", "/runs/{run}/blame", editing.blame_form),
    ("POST", "/runs/{run}/blame", editing.plan_blame),
    ("GET", "/runs/{run}/plans/{plan}", plans.review),
    ("POST", "/runs/{run}/plans/{plan}/approve", plans.approve),
    ("GET", "/runs/{run}/plans/{plan}/outcome", plans.outcome),
    ("POST", "/jobs/{job}/stop", plans.stop),
    ("GET", "/compare", comparing.runs),
    ("GET", "/compare/sent", comparing.requests),
    ("GET", "/replays", suites.index),
    ("POST", "/replays", suites.plan),
    ("GET", "/replays/plans/{plan}", suites.review),
    ("POST", "/replays/plans/{plan}/approve", suites.approve),
    ("GET", "/replays/{replay}", suites.report),
    ("GET", "/static/{name}", _asset),
    ("GET", "/{anything:path}", _nowhere),
]


async def _form(request: Request) -> dict[str, list[str]]:
    """A form's fields, which forms.js sends as JSON. No plain form on another site can do that."""
    if request.headers.get("content-type") != "application/json":
        raise RunopsyError("Send the form as application/json.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_BODY_BYTES:
            raise RunopsyError(f"The form is over {_MOST_BODY_BYTES >> 20} MiB; use `runopsy plan` for this change.")
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        fields = json.loads(body).items()
        if all(isinstance(values, list) and all(isinstance(it, str) for it in values) for _, values in fields):
            return dict(fields)
    raise RunopsyError("A form is a JSON object that has a list of texts for each field.")


def _said(error: Exception) -> str:
    if isinstance(error, ValidationError):
        return " ".join(f"{fault['loc'][0]}: {fault['msg']}." for fault in error.errors())
    return with_controls(describe_failure(error))


def _route(site: Site, method: str, path: str, view: View) -> Route:
    async def endpoint(request: Request) -> Response:
        visit = Visit(site, request)
        try:
            if method == "POST":
                visit.fields = await _form(request)
            return await run_in_threadpool(view, visit)
        except (RunopsyError, OSError, ValidationError) as error:
            if method == "POST":
                document = json.dumps({"error": _said(error)})
                return Response(
                    document, 409 if isinstance(error, Refused) else 400, media_type=JSONResponse.media_type
                )
            return visit.page("error", status=404, message=_said(error))

    return Route(path, endpoint, methods=[method])


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise RunopsyError(
            f"Cannot listen on port {port}: {describe_os_error(error)}; choose another --port."
        ) from None


def serve(
    project: Project, listener: socket.socket, ready: Callable[[str], None], renewed: Callable[[str], None]
) -> None:
    """Until interrupted. `ready` is told the address, and `renewed` a new one each time that one is used."""
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, Board(project) as board, contextlib.suppress(KeyboardInterrupt):
        site = Site(board)
        app = Starlette(routes=[_route(site, *route) for route in _ROUTES])
        door = Door(app, listener.getsockname()[1], renewed)
        config = uvicorn.Config(
            door, log_level="warning", lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=2
        )
        ready(door.address)
        uvicorn.Server(config).run([listener])
