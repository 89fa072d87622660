"""Tells the request that an outer seam is sending from one that is made meanwhile, by a log handler or a hook."""

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from urllib.parse import unquote, urlsplit

_SEAMS = "runopsy_adapter.seams."
_sending: ContextVar[tuple[str, str] | None] = ContextVar("runopsy_sending", default=None)


def request_line(method: str, target: str) -> tuple[str, str]:
    """A request's method and path in one spelling, since each layer of a client has its own."""
    url = f"http://host{target}" if target.startswith("/") else target
    return method.upper(), unquote(urlsplit(url).path).strip("/")


@contextlib.contextmanager
def handing_down(method: str, url: str) -> Iterator[None]:
    """A request that has been seen goes on to a library that has a seam of its own."""
    token = _sending.set(request_line(method, url))
    try:
        yield
    finally:
        _sending.reset(token)


def is_handing_down() -> bool:
    """Whether this code works for the request that is being handed down, and is no log handler."""
    if _sending.get() is None:
        return False
    frame: FrameType | None = sys._getframe(1)
    has_left_seams = False
    while frame:
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] == "logging":
            return False
        if has_left_seams and module.startswith(_SEAMS) and "handing_down" in frame.f_code.co_names:
            break
        has_left_seams = has_left_seams or not module.startswith(_SEAMS)
        frame = frame.f_back
    return True


def was_seen(method: str, target: str) -> bool:
    return _sending.get() == request_line(method, target) and is_handing_down()
