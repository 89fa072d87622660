"""Calls an agent function in a replay: after its set-up, once for each turn, and on one event loop if it needs one."""

import asyncio
import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from runopsy_adapter import calls
from runopsy_core.errors import CannotRestore
from runopsy_core.run.records import FunctionEntry
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import Tree, map_strings
from runopsy_replay.drivers import start_up
from runopsy_replay.forks.inside.remote import RemoteHandler


class Turns:
    def __init__(self, function: Callable[..., Any], entry: FunctionEntry, remote: RemoteHandler) -> None:
        self._function, self._entry, self._remote = function, entry, remote
        self._scope = calls.Scope(remote)
        self._output: Any = None
        self._has_set_up = False

    def run(self, set_up: start_up.SetUp | None) -> Any:
        """What the last turn gave."""
        made: Any = start_up.as_context(set_up()) if set_up else None
        self._has_set_up = set_up is not None
        has_one_loop = inspect.iscoroutinefunction(self._function) and "turns" in self._entry
        if start_up.is_async(made) or has_one_loop:
            asyncio.run(self._on_a_loop(made))
            return self._output
        with made if hasattr(made, "__enter__") else contextlib.nullcontext(), self._started():
            for args, kwargs in self._arguments():
                self._output = self._call(args, kwargs)
        return self._output

    async def _on_a_loop(self, made: Any) -> None:
        async with contextlib.AsyncExitStack() as stack:
            await start_up.enter(made, stack)
            stack.enter_context(self._started())
            is_async = inspect.iscoroutinefunction(self._function) or inspect.isasyncgenfunction(self._function)
            for args, kwargs in self._arguments():
                if is_async:
                    with self._scope:
                        self._output = await _drained(self._function(*args, **kwargs))
                else:  # On a thread, as a server calls it.
                    self._output = await asyncio.to_thread(self._call, args, kwargs)

    def _call(self, args: Any, kwargs: Any) -> Any:
        with self._scope:
            result = self._function(*args, **kwargs)
            if inspect.isawaitable(result) or inspect.isasyncgen(result):
                return asyncio.run(_drained(result))
            return list(result) if inspect.isgenerator(result) else result

    @contextlib.contextmanager
    def _started(self) -> Iterator[None]:
        """Calls of the set-up and its end are, like those of the import, no part of the recording."""
        self._remote.set_importing(False)
        try:
            yield
        finally:
            self._remote.set_importing(self._has_set_up)

    def _arguments(self) -> Iterator[tuple[Any, Any]]:
        entry = self._entry
        first = self._decoded(entry["args"], entry["kwargs"])
        if "handed" in entry:
            self._remote.request("hand_over", last=entry["handed"])
        yield first
        answers: dict[str, str] = {}
        for turn in entry.get("turns", ()):
            # A caller that keeps the history passes the earlier answers back in.
            if isinstance(turn["after"], str) and turn["after"] and isinstance(self._output, str):
                answers[turn["after"]] = self._output
            yield self._decoded(*map_strings([turn["args"], turn["kwargs"]], lambda text: answers.get(text, text)))

    def _decoded(self, args: Tree, kwargs: Tree) -> tuple[Any, Any]:
        try:
            return decode(args), decode(kwargs)
        except CannotRestore as problem:
            self._remote.refuse_to_start(f"the agent's arguments cannot be rebuilt: {problem}")


async def _drained(result: Any) -> Any:
    return [item async for item in result] if inspect.isasyncgen(result) else await result
