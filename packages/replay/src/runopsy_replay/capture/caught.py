"""The exception behind a failing response, where a framework or a handler caught it."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import TracebackType
from typing import Any
from weakref import WeakKeyDictionary

from runopsy_adapter import calls
from runopsy_adapter.recording.wrapping import wrap_on_import

_GIVEN_THE_EXCEPTION = (
    "django.core.handlers.exception:response_for_exception",
    "flask.app:Flask.handle_user_exception",
    "starlette._exception_handler:_lookup_exception_handler",
)
"""Each takes the exception as its last argument."""
_RESPONSES = (
    "django.http.response:HttpResponseBase.__init__",
    "starlette.responses:Response.init_headers",
    "werkzeug.sansio.response:Response.__init__",
)
"""A response that is made inside an `except` block is the answer to that exception."""
_STANDS_FOR_A_STATUS = {"HTTPException", "APIException", "HttpError"}

_caught: WeakKeyDictionary[calls.Handler, tuple[BaseException, TracebackType | None]] = WeakKeyDictionary()
"""With the traceback as it was: Starlette clears it once the handler has answered."""


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _note(error: object, *, replacing_its_cause: bool) -> None:
    if isinstance(error, Exception) and (context := calls.current()) and (handler := context.handler):
        earlier = _caught.get(handler)
        if replacing_its_cause or earlier is None or not any(link is earlier[0] for link in _chain(error)):
            _caught[handler] = (error, error.__traceback__)


def _handling(function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    _note(args and args[-1], replacing_its_cause=True)
    return function(*args, **kwargs)


def _responding(function: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    if (error := sys.exception()) is not None:
        # Django makes its plain error page while it handles a missing template.
        _note(error, replacing_its_cause=False)
    return function(*args, **kwargs)


@functools.cache
def install() -> None:
    for target in _GIVEN_THE_EXCEPTION:
        wrap_on_import(target, _handling)
    for target in _RESPONSES:
        wrap_on_import(target, _responding)


def take(handler: calls.Handler) -> BaseException | None:
    """What was last caught in this request. For `raise HTTPException(500)` in an `except` block, what that caught."""
    if not _caught or (found := _caught.pop(handler, None)) is None:
        return None
    error = found[0].with_traceback(found[1])
    real = (link for link in _chain(error) if _STANDS_FOR_A_STATUS.isdisjoint(it.__name__ for it in type(link).__mro__))
    return next(real, error)
