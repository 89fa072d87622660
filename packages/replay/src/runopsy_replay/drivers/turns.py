"""Calls an agent function in a replay: after its set-up, once for each turn, and on one event loop if it needs one."""

import asyncio
import contextlib
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from runopsy_adapter import calls
from runopsy_core.errors import CannotRestore
from runopsy_core.run.records import FunctionEntry
from runopsy_core.values.decoding import decode
from runopsy_core.values.trees import Tree
from runopsy_replay.drivers import start_up
from runopsy_replay.forks.inside.remote import RemoteHandler

_SURELY_AN_ANSWER = 20
"""A user does not type this many characters of an answer by chance."""
_THE_AGENTS = re.compile(r"answer|repl[yi]|response|assistant|agent|output|\b(ai|bot|model|a)\b|aimessage", re.I)
_THE_USERS = re.compile(r"user|human", re.I)
_WHO_SPEAKS = ("role", "type", "speaker", "from", "author", "sender")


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
        answers: dict[str, list[str]] = {}
        for turn in entry.get("turns", ()):
            self._remote.digest_key = turn.get("key") or self._remote.digest_key
            # A caller that keeps the history passes the earlier answers back in.
            if isinstance(turn["after"], str) and turn["after"] and isinstance(self._output, str):
                answers.setdefault(turn["after"], []).append(self._output)
            yield self._decoded(*with_answers(turn["args"], turn["kwargs"], entry.get("parameters", []), answers))

    def _decoded(self, args: Tree, kwargs: Tree) -> tuple[Any, Any]:
        try:
            return decode(args), decode(kwargs)
        except CannotRestore as problem:
            self._remote.refuse_to_start(f"the agent's arguments cannot be rebuilt: {problem}")


async def _drained(result: Any) -> Any:
    return [item async for item in result] if inspect.isasyncgen(result) else await result


def with_answers(args: Tree, kwargs: Tree, parameters: list[str], answers: dict[str, list[str]]) -> list[Tree]:
    """A later turn's arguments, with the fork's answers where the caller passed the recorded ones back in.

    `answers` has, for each recorded answer, what the fork said each time in its place. A user may say "yes" just as
    the agent did, so a short text is replaced only where its place shows that it is the agent's.
    """
    left = {old: list(new) for old, new in answers.items()}

    def replaced(tree: Tree, is_the_agents: bool | None) -> Tree:
        """Newest first, since a caller may have dropped the oldest turns."""
        if isinstance(tree, str):
            is_answer = len(tree) >= _SURELY_AN_ANSWER if is_the_agents is None else is_the_agents
            if not (is_answer and tree in left):
                return tree
            return left[tree].pop() if len(left[tree]) > 1 else left[tree][0]
        if isinstance(tree, list):
            speakers = _speakers(tree, is_the_agents)
            return [replaced(item, who) for item, who in zip(tree[::-1], speakers[::-1], strict=True)][::-1]
        if isinstance(tree, dict):
            said = _speaker(" ".join(str(tree[key]) for key in _WHO_SPEAKS if key in tree), None)
            return {
                key: replaced(it, _speaker(key, is_the_agents) if said is None else said) for key, it in tree.items()
            }
        return tree

    names = [*parameters, *[""] * len(args)]
    return [[replaced(it, _speaker(name, None)) for it, name in zip(args, names, strict=False)], replaced(kwargs, None)]


def _speaker(label: str, otherwise: bool | None) -> bool | None:
    """True for the agent, and False for the user."""
    words = label.replace("_", " ")
    return False if _THE_USERS.search(words) else True if _THE_AGENTS.search(words) else otherwise


def _speakers(items: list[Tree], outer: bool | None) -> list[bool | None]:
    if not all(isinstance(item, str) for item in items):
        return [outer] * len(items)
    if len(items) == 2 and items[0].isalpha() and (named := _speaker(items[0], None)) is not None:
        return [False, named]
    return [True if number % 2 else outer for number in range(len(items))]  # Turn about, the user first.
