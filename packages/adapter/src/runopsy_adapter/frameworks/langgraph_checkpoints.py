"""LangGraph's checkpointers. Their ids are new in every run, so what they send to a database cannot be replayed."""

import contextlib
import copy
import functools
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextvars import ContextVar
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import CallContext
from runopsy_adapter.frameworks.memory import first_contents, memories
from runopsy_adapter.frameworks.patching import around
from runopsy_adapter.objects.arguments import Keywords

MAX_CHECKPOINTS = 200
"""How much of a thread's earlier history is recorded."""
_METHODS = ("get_tuple", "put", "put_writes", "delete_thread", "get_delta_channel_history", "get_transcript")
_UPKEEP = ("setup", "prune", "aprune", "delete_for_runs", "adelete_for_runs")
_seeding = threading.RLock()
_saving = ContextVar("runopsy_checkpointing", default=False)


def patch(module: Any) -> None:
    import wrapt

    wrapt.register_post_import_hook(_patch_aiosqlite, "aiosqlite")
    around(module.BaseCheckpointSaver, "__init__", _made)
    waiting = module.BaseCheckpointSaver.__subclasses__()
    while waiting:
        _attach(cls := waiting.pop())
        waiting += cls.__subclasses__()


def _patch_aiosqlite(module: Any) -> None:
    # Without this private method a checkpointer's statements only show as a gap.
    if hasattr(getattr(module, "Connection", None), "_execute"):
        around(module.Connection, "_execute", _on_its_thread)


async def _on_its_thread(execute: Callable[..., Any], connection: Any, job: Any, /, *args: Any, **kwargs: Any) -> Any:
    """aiosqlite's thread does not know who sent a job. A checkpointer's is unrecorded there too; any other is not."""

    def unrecorded() -> Any:
        with calls.unrecorded():
            return job(*args, **kwargs)

    return await (execute(connection, unrecorded) if _saving.get() else execute(connection, job, *args, **kwargs))


@contextlib.contextmanager
def _checkpointing() -> Iterator[None]:
    token = _saving.set(True)
    try:
        with calls.unrecorded():
            yield
    finally:
        _saving.reset(token)


def _made(init: Callable[..., None], saver: Any, /, *args: Any, **kwargs: Any) -> None:
    _attach(type(saver))
    init(saver, *args, **kwargs)


def _attach(cls: type) -> None:
    if any(base.__name__ == "InMemorySaver" for base in cls.__mro__):
        around(cls, "get_tuple", _from_memory)
        return
    for name in (*_METHODS, *(f"a{name}" for name in _METHODS), *_UPKEEP):
        if method := getattr(cls, name, None):
            around(cls, name, functools.partial(_acall if inspect.iscoroutinefunction(method) else _call, name))
    around(cls, "list", _list)
    around(cls, "alist", _alist)


def _unread_thread(context: CallContext, args: tuple[Any, ...], kwargs: Keywords) -> str | None:
    """The thread that a call is about, if the run has not used it before."""
    config = kwargs.get("config", args[0] if args else None)
    thread = config.get("configurable", {}).get("thread_id") if isinstance(config, dict) else None
    assert context.handler is not None
    return None if thread is None or _name(thread) in memories(context.handler) else thread


def _name(thread: object) -> str:
    return f"the checkpointer's thread {thread}"


def _history(saver: Any, method: str, thread: str) -> Any:
    return getattr(saver, method)({"configurable": {"thread_id": thread}}, limit=MAX_CHECKPOINTS)


def _keep(context: CallContext, thread: str, history: list[Any]) -> None:
    from runopsy_adapter.frameworks.langgraph_commands import keepable

    assert context.handler is not None
    if _name(thread) not in memories(context.handler):
        memories(context.handler)[_name(thread)] = True
        first_contents(context, _name(thread), lambda: keepable([tuple(saved) for saved in history]))


def _stand_in(context: CallContext, saver: Any, args: tuple[Any, ...], kwargs: Keywords) -> Any:
    from langgraph.checkpoint.memory import InMemorySaver

    from runopsy_adapter.frameworks.langgraph_commands import restored

    assert context.handler is not None
    with _seeding:
        known = memories(context.handler)
        if "checkpoints" not in known:
            known["checkpoints"] = InMemorySaver()
        memory = copy.copy(known["checkpoints"])
        memory.serde = saver.serde
        if (thread := _unread_thread(context, args, kwargs)) is not None:
            known[_name(thread)] = True
            _seed(memory, thread, restored(first_contents(context, _name(thread), list)))
    return memory


def _seed(memory: Any, thread: str, history: list[Any]) -> None:
    for config, checkpoint, metadata, parent, writes in reversed(history):
        before = (parent or {}).get("configurable", {}).get("checkpoint_id")
        place = {"configurable": {**config["configurable"], "thread_id": thread, "checkpoint_id": before}}
        saved = memory.put(place, checkpoint, metadata, checkpoint["channel_versions"])
        for task in dict.fromkeys(write[0] for write in writes or ()):
            memory.put_writes(saved, [write[1:] for write in writes if write[0] == task], task)


def _from_memory(get_tuple: Callable[..., Any], saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An `InMemorySaver` is left to work. But a server's holds earlier turns, which a replay's must be given."""
    from runopsy_adapter.frameworks.langgraph_commands import restored

    context = calls.current()
    with _seeding:
        if context and context.handler and (thread := _unread_thread(context, args, kwargs)) is not None:
            history = list(_history(saver, "list", thread))
            if history and not context.handler.replaying:
                _keep(context, thread, history)
            elif context.handler.replaying and not history:
                kept = context.handler.value(f"{_name(thread)}:memory", CallContext(context.handler), list)
                _seed(saver, thread, restored(list(kept)))
            memories(context.handler)[_name(thread)] = True
    return get_tuple(saver, *args, **kwargs)


def _call(name: str, method: Callable[..., Any], saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    context = calls.current(adopt=True)
    if context is None or context.handler is None:
        return method(saver, *args, **kwargs)
    if context.handler.replaying:
        return None if name in _UPKEEP else getattr(_stand_in(context, saver, args, kwargs), name)(*args, **kwargs)
    with _checkpointing():
        if (thread := _unread_thread(context, args, kwargs)) is not None:
            try:
                history = list(_history(saver, "list", thread))
            except NotImplementedError:
                history = list(filter(None, [saver.get_tuple({"configurable": {"thread_id": thread}})]))
            _keep(context, thread, history)
        result = method(saver, *args, **kwargs)
        return iter(list(result)) if name == "list" else result


async def _acall(name: str, method: Callable[..., Any], saver: Any, /, *args: Any, **kwargs: Any) -> Any:
    context = calls.current(adopt=True)
    if context is None or context.handler is None:
        return await method(saver, *args, **kwargs)
    if context.handler.replaying:
        return _call(name if name in _UPKEEP else name[1:], method, saver, *args, **kwargs)
    with _checkpointing():
        if (thread := _unread_thread(context, args, kwargs)) is not None:
            try:
                history = [saved async for saved in _history(saver, "alist", thread)]
            except NotImplementedError:
                history = list(filter(None, [await saver.aget_tuple({"configurable": {"thread_id": thread}})]))
            _keep(context, thread, history)
        return await method(saver, *args, **kwargs)


def _list(method: Callable[..., Any], saver: Any, /, *args: Any, **kwargs: Any) -> Iterator[Any]:
    return _call("list", method, saver, *args, **kwargs)  # type: ignore[no-any-return]


async def _alist(method: Callable[..., Any], saver: Any, /, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
    async def whole(*args: Any, **kwargs: Any) -> list[Any]:
        return [saved async for saved in method(*args, **kwargs)]

    for saved in await _acall("alist", whole, saver, *args, **kwargs):
        yield saved
