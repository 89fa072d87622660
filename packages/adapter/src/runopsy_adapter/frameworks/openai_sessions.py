"""The Agents SDK's sessions that keep a conversation in a database outside the workspace."""

import contextlib
import functools
import os
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext
from runopsy_adapter.frameworks.memory import first_contents, memories
from runopsy_adapter.frameworks.patching import around
from runopsy_adapter.tags import infer_tags

_STORES = {
    "agents.memory.sqlite_session": "SQLiteSession",
    "agents.extensions.memory.async_sqlite_session": "AsyncSQLiteSession",
    "agents.extensions.memory.sqlalchemy_session": "SQLAlchemySession",
    "agents.extensions.memory.redis_session": "RedisSession",
    "agents.extensions.memory.mongodb_session": "MongoDBSession",
    "agents.extensions.memory.dapr_session": "DaprSession",
}


@functools.cache
def patch() -> None:
    import wrapt

    for module in _STORES:
        wrapt.register_post_import_hook(_attach, module)


def _attach(module: Any) -> None:
    cls = getattr(module, _STORES[module.__name__])
    for name in ("get_items", "add_items", "pop_item", "clear_session"):
        around(cls, name, functools.partial(_use, name))
    cls._windowed_get_items = cls.get_items
    if cls.__name__ == "SQLiteSession":
        around(cls, "__init__", _open)


def _outside(session: Any) -> CallContext | None:
    """The context in the run, unless the session needs nothing of us: a fork has its own copy of the workspace."""
    context = calls.current(adopt=True)
    if context is None or context.handler is None or type(session).__name__ not in _STORES.values():
        return None
    path, workspace = str(getattr(session, "db_path", "")), context.handler.workspace
    copied = path and workspace and os.path.realpath(path).startswith(f"{workspace.root}/")
    return None if copied or path == ":memory:" else context


def _open(
    init: Callable[..., None], session: Any, /, session_id: str, db_path: Any = ":memory:", *args: Any, **kwargs: Any
) -> None:
    """Making an `SQLiteSession` already writes to its file."""
    session.db_path = db_path
    context = _outside(session)
    replaying = context and context.handler and context.handler.replaying
    with calls.unrecorded() if context else contextlib.nullcontext():
        init(session, session_id, ":memory:" if replaying else db_path, *args, **kwargs)
    session.db_path = db_path


async def _use(verb: str, method: Callable[..., Any], session: Any, /, *args: Any, **kwargs: Any) -> Any:
    infer_tags({"thread": session.session_id})
    context = _outside(session)
    if context is None or context.handler is None:
        return await method(session, *args, **kwargs)
    name, known = f"the session {session.session_id}", memories(context.handler)
    with calls.unrecorded():
        if name not in known:
            items = [] if context.handler.replaying else await session.get_items()
            known[name] = first_contents(context, name, lambda: items)
        if not context.handler.replaying:
            return await method(session, *args, **kwargs)
    return getattr(_InMemory(known[name], session), verb)(*args, **kwargs)


class _InMemory:
    def __init__(self, items: list[Any], session: Any) -> None:
        self._items, self._limit = items, getattr(session.session_settings, "limit", None)

    def get_items(self, limit: int | None = None) -> list[Any]:
        limit = self._limit if limit is None else limit
        return self._items[0 if limit is None or limit < 0 else max(len(self._items) - limit, 0) :]

    def add_items(self, items: list[Any]) -> None:
        self._items.extend(items)

    def pop_item(self) -> Any:
        return self._items.pop() if self._items else None

    def clear_session(self) -> None:
        self._items.clear()
