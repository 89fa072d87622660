"""Where a request failed, and whether a replay of it got that far."""

import contextlib
import linecache
import os
import re
import sys
import threading
import traceback
import zlib
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType
from typing import Any

from runopsy_adapter import usercode
from runopsy_core.run.records import FailedIn
from runopsy_core.values.trees import Tree, tag_of

_DISPATCH = re.compile(
    r"(starlette\.(routing|middleware)|fastapi\.routing|django\.core\.handlers)\b.*|flask\.app:.*(dispatch_request|wsgi_app)"
)
"""Whatever is further out than these is middleware, through which every request passes."""
_FRAMEWORKS = frozenset(
    {"django", "rest_framework", "flask", "werkzeug", "jinja2", "fastapi", "starlette", "anyio", "asgiref", "pydantic"}
    | {"sqlalchemy", "psycopg", "psycopg2", "asyncpg", "aiosqlite", "redis", "wrapt"}
)
_MOST_FRAMES = 60
_GUARD_LINES = 3
"""A new check is among the last few lines that ran: its condition, and then the answer."""

Frame = tuple[FrameType, int]


def _mark(file: str, line: int) -> int:
    """Names a line by its text, which stays while the lines around it come and go."""
    return zlib.crc32(linecache.getline(file, line).strip().encode())


def _name(code: CodeType) -> str:
    return f"{os.path.basename(code.co_filename)}:{code.co_qualname}"


def _marks(code: CodeType) -> list[int]:
    return sorted({_mark(code.co_filename, line) for _, _, line in code.co_lines() if line})


def _is_installed_application(frame: FrameType) -> bool:
    found = usercode.installed_module(frame.f_globals)
    return found is not None and found.module.partition(".")[0] not in _FRAMEWORKS


def _failing_frames(error: BaseException) -> list[Frame]:
    """The application's innermost function, then those of its own that called it directly."""
    frames: list[Frame] = []
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__")
        if frames and module == "runopsy_adapter.tools":
            break  # A served tool has no body.
        frames.append((frame, line))
        if _DISPATCH.fullmatch(f"{module}:{frame.f_code.co_name}"):
            frames.clear()
    frames = [it for it in frames if it[0].f_code.co_filename.endswith(".py")]  # Not a template.
    own = [bool(usercode.user_module_name(frame.f_globals)) for frame, _ in frames]
    if not any(own):
        own = [_is_installed_application(frame) for frame, _ in frames]
    found: list[Frame] = []
    for is_own, it in zip(reversed(own), reversed(frames), strict=True):
        if is_own:
            found.append(it)
        elif found:
            break
    return found[:_MOST_FRAMES]


def failed_in(error: BaseException) -> list[FailedIn]:
    return [
        FailedIn(function=_name(frame.f_code), line=_mark(frame.f_code.co_filename, line), lines=_marks(frame.f_code))
        for frame, line in _failing_frames(error)
    ]


def _place(frame: FrameType, line: int) -> str:
    """With the module's path, and nothing of the machine's folders."""
    depth = str(frame.f_globals.get("__name__")).count(".") + 1
    if "__path__" in frame.f_globals:  # A package's file is inside its folder.
        depth += 1
    return f"{'/'.join(frame.f_code.co_filename.split('/')[-depth:])}:{line} in {frame.f_code.co_qualname}"


def located(tree: Tree, error: BaseException) -> Tree:
    """The error's tree with its traceback, the application's own line in that, and the mark of that line."""
    if tag_of(tree) != "error" or error.__traceback__ is None:
        return tree
    places = [_place(*it) for it in traceback.walk_tb(error.__traceback__)]
    tree = {**tree, "traceback": [it for it in places[-_MOST_FRAMES:] if not it.startswith(usercode.OWN_PACKAGES)]}
    for frame, line in _failing_frames(error)[:1]:
        tree |= {"line": _place(frame, line), "mark": _mark(frame.f_code.co_filename, line)}
    return tree


class Reach:
    """Follows the functions that the failure passed through, line by line."""

    def __init__(self, recorded: Sequence[FailedIn]) -> None:
        self._recorded = recorded
        self._functions = {it["function"].partition(":")[2] for it in recorded}
        self._ran: dict[str, dict[int, int]] = {it["function"]: {} for it in recorded}
        """For each function, the marks of its lines by number, in the order in which they first ran."""
        self._today: dict[str, list[int]] = {}

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        threading.settrace(self._entered)
        sys.settrace(self._entered)
        try:
            yield
        finally:
            sys.settrace(None)
            threading.settrace(None)

    def _entered(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if code.co_qualname not in self._functions or (name := _name(code)) not in self._ran:
            return None
        if name not in self._today:
            self._today[name] = _marks(code)
        ran = self._ran[name]

        def stepped(frame: FrameType, event: str, _: Any) -> Any:
            if event == "line" and frame.f_lineno not in ran:
                ran[frame.f_lineno] = _mark(code.co_filename, frame.f_lineno)
            return stepped

        return stepped

    @property
    def ran_new_code(self) -> bool:
        """Whether one of the functions ran, and is not as it was."""
        return any(self._today.get(it["function"], it["lines"]) != it["lines"] for it in self._recorded)

    def shortfall(self, status: int, *, refused: bool) -> str | None:
        """Why a response that is no failure does not show that the failure is gone. `refused`: for who was asking."""
        turned_away = refused or status >= 400
        if not self._recorded:
            moved = status in (301, 308)
            return "the request was turned away" if turned_away or moved else None
        failing = self._recorded[0]
        ran = self._ran[failing["function"]].values()
        if failing["line"] in ran or (ran and not turned_away):
            return None
        if any(self._is_mended(it, turned_away, refused) for it in self._recorded):
            return None
        verb = "was turned away before" if turned_away else "never reached"
        return f"the request {verb} the line that failed in {failing['function']}"

    def _is_mended(self, function: FailedIn, turned_away: bool, refused: bool) -> bool:
        """Whether it was new code in this function that kept the request from the line that failed."""
        name = function["function"]
        is_new = [mark not in function["lines"] for mark in self._ran[name].values()]
        if not any(is_new):
            return False
        if not turned_away:
            return True
        if function["line"] not in self._today[name]:  # The line was rewritten.
            return any(is_new[-_GUARD_LINES:])
        return not refused and any(is_new[-_GUARD_LINES:])
