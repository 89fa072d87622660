"""The servers that host ASGI and WSGI applications. Each hands its application to us before it takes a request."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import wrapt

from runopsy_adapter.recording.servers import sign_in
from runopsy_adapter.recording.servers.interfaces import pass_asgi, pass_wsgi
from runopsy_adapter.recording.servers.visits import Interface, Visit
from runopsy_adapter.recording.wrapping import wrap_on_import


class Hosted(NamedTuple):
    app: Any
    interface: Interface
    name: str | None
    """As the server was told it: `module:app` or `module:create_app()`."""


OpenVisit = Callable[[Hosted, dict[str, Any]], Visit]

_GIVEN_THE_APPLICATION: dict[str, tuple[str, Interface]] = {
    "hypercorn.app_wrappers:ASGIWrapper.__init__": ("app", "asgi"),
    "hypercorn.app_wrappers:WSGIWrapper.__init__": ("app", "wsgi"),
    "daphne.server:Server.__init__": ("application", "asgi"),
    "waitress.server:create_server": ("application", "wsgi"),
    "werkzeug.serving:BaseWSGIServer.__init__": ("app", "wsgi"),
    "wsgiref.simple_server:WSGIServer.set_app": ("application", "wsgi"),
    "gevent.pywsgi:WSGIServer.__init__": ("application", "wsgi"),
    "cheroot.wsgi:Server.__init__": ("wsgi_app", "wsgi"),
}
"""By function: the parameter that takes the application, and its interface."""
_OTHER_SERVERS = {
    "aiohttp.web_protocol": "aiohttp",
    "tornado.web": "Tornado",
    "socketserver": "http.server or socketserver",
    "sanic.app": "Sanic's own server",
    "grpc._server": "gRPC",
    "websockets.asyncio.server": "WebSockets",
    "uvicorn.protocols.websockets": "WebSockets",
}
"""By the start of a module's name that is on the stack while they serve."""
_interfaces: set[Interface] = set()


class _Asgi(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, hosted: Hosted, open_visit: OpenVisit) -> None:
        super().__init__(hosted.app)
        self._self_open = functools.partial(open_visit, hosted)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> Any:
        if scope["type"] != "http":
            return await self.__wrapped__(scope, receive, send)
        return await pass_asgi(self.__wrapped__, self._self_open(scope), scope, receive, send)


class _Wsgi(wrapt.ObjectProxy):  # type: ignore[type-arg]
    def __init__(self, hosted: Hosted, open_visit: OpenVisit) -> None:
        super().__init__(hosted.app)
        self._self_open = functools.partial(open_visit, hosted)

    def __call__(self, environ: dict[str, Any], start_response: Any) -> Any:
        return pass_wsgi(self.__wrapped__, self._self_open(environ), environ, start_response)


def watched(hosted: Hosted, open_visit: OpenVisit) -> Any:
    """The application, with each of its requests a visit."""
    if type(hosted.app) in (_Asgi, _Wsgi) or not callable(hosted.app):
        return hosted.app
    sign_in.install()
    _interfaces.add(hosted.interface)
    return (_Asgi if hosted.interface == "asgi" else _Wsgi)(hosted, open_visit)


def has_an_application() -> bool:
    return bool(_interfaces)


def install(open_visit: OpenVisit) -> None:
    for target, (parameter, interface) in _GIVEN_THE_APPLICATION.items():
        wrap_on_import(target, functools.partial(_give, open_visit, parameter, interface))
    wrap_on_import("uvicorn.config:Config.load", functools.partial(_load_in_uvicorn, open_visit))
    wrap_on_import("gunicorn.workers.base:Worker.load_wsgi", functools.partial(_load_in_gunicorn, open_visit))
    wrapt.register_post_import_hook(functools.partial(_patch_granian, open_visit), "granian._internal")


def _give(
    open_visit: OpenVisit, parameter: str, interface: Interface, function: Any, instance: Any, args: Any, kwargs: Any
) -> Any:
    given = inspect.signature(function).bind(*args, **kwargs)
    if parameter in given.arguments:
        given.arguments[parameter] = watched(Hosted(given.arguments[parameter], interface, None), open_visit)
    return function(*given.args, **given.kwargs)


def _load_in_uvicorn(open_visit: OpenVisit, load: Any, config: Any, args: Any, kwargs: Any) -> None:
    load(*args, **kwargs)
    holder, attribute = config, "loaded_app"
    # Inside uvicorn's own layers, so that the request is as the application got it.
    while type(app := getattr(holder, attribute)).__module__.startswith(("uvicorn.", "a2wsgi.")):
        holder, attribute = app, "app"
    if config.interface != "asgi2":
        name = f"{config.app}{'()' * config.factory}" if isinstance(config.app, str) else None
        setattr(
            holder, attribute, watched(Hosted(app, "wsgi" if config.interface == "wsgi" else "asgi", name), open_visit)
        )


def _load_in_gunicorn(open_visit: OpenVisit, load: Any, worker: Any, args: Any, kwargs: Any) -> None:
    load(*args, **kwargs)
    app, name = worker.wsgi, getattr(worker.app, "app_uri", None)
    if any(
        kind.__module__.startswith(("uvicorn", "aiohttp", "tornado")) for kind in (*type(worker).__mro__, type(app))
    ):
        return
    name = name if name is None or ":" in name else f"{name}:application"
    worker.wsgi = watched(Hosted(app, _interface_of(app), name), open_visit)


def _patch_granian(open_visit: OpenVisit, module: Any) -> None:
    load = module.load_target

    @functools.wraps(load)  # A plain function, since Granian pickles it for its workers.
    def load_target(*args: Any, **kwargs: Any) -> Any:
        app = load(*args, **kwargs)
        is_rsgi = _interface_of(app) == "asgi" and len(inspect.signature(app).parameters) == 2
        return app if is_rsgi else watched(Hosted(app, _interface_of(app), None), open_visit)

    module.load_target = load_target


def _interface_of(app: Any) -> Interface:
    return "asgi" if any(map(inspect.iscoroutinefunction, (app, type(app).__call__))) else "wsgi"


def other_server() -> str | None:
    """The server that this code is answering a client for, if it is one whose requests we cannot tell apart."""
    frame: Any = sys._getframe(1)
    while frame:
        module, frame = str(frame.f_globals.get("__name__")), frame.f_back
        if server := next((server for start, server in _OTHER_SERVERS.items() if module.startswith(start)), None):
            return server
    return None
