"""aiosqlite runs `sqlite3` in a thread of its own. This carries each caller's place in the run there, and back."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.seams.sql.sqlite_seam import is_programs, sent_by_program


def patch(aiosqlite: Any) -> None:
    queue = aiosqlite.Connection._execute

    @functools.wraps(queue)
    async def execute(connection: Any, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        context = calls.current()
        if context is None or context.handler is None or not context.handler.sight.more_clients:
            return await queue(connection, function, *args, **kwargs)
        is_step = covered() is not None and is_programs(sys._getframe(1), context, "outside")
        scope = calls.Scope(context.handler)
        scope.context = context

        def in_run() -> Any:
            token = sent_by_program.set(is_step)
            try:
                with scope:
                    return function(*args, **kwargs)
            finally:
                sent_by_program.reset(token)

        try:
            return await queue(connection, in_run)
        finally:
            if scope.context is not None and scope.context is not context:
                calls.go_on_from(scope.context)

    aiosqlite.Connection._execute = execute
