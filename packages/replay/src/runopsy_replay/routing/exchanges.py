"""What the model has answered so far, in the recording and in the fork, and so what a request goes on from."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_adapter.wire.conversation import MALFORMED, as_text, read_message
from runopsy_adapter.wire.editing import is_the_models
from runopsy_adapter.wire.shape import Reply, RequestArgs, Shape, history
from runopsy_adapter.wire.threads import Thread, thread_of
from runopsy_core.run.model import Step, Trace
from runopsy_core.run.records import About
from runopsy_core.values.trees import Tree, tag_of

_MOST_KEPT = 200
"""Of the live replies that nothing has continued yet."""


@dataclass(eq=False)
class _Kept:
    """A request and its reply, which a later request can name in place of repeating them."""

    args: RequestArgs
    response: Tree
    before: "_Kept | None"
    thread: Thread
    """As the program has it, without any change."""
    is_live: bool
    is_given: bool = False
    whole: RequestArgs | None = None


class _Link(NamedTuple):
    """Of the request that a reply answered: its first message, and the latest reply in it."""

    opening: str
    follows: str | None


class Exchanges:
    def __init__(
        self, run: Trace, at: int | None = None, given: Tree = None, reveal: Callable[[Tree], Tree] = lambda tree: tree
    ) -> None:
        """`given` is the reply that a change gives at step `at`."""
        self._run, self._at, self._given, self._reveal = run, at, given, reveal
        self._live: dict[str, _Kept] = {}
        self._live_links: dict[str, _Link] = {}
        self.live_calls: set[str | None] = set()
        """The ids of the tool calls that the model has asked for in the fork."""

    def add(
        self, about: About | None, asked: RequestArgs, args: RequestArgs, response: Tree, *, is_given: bool = False
    ) -> None:
        """A reply in the fork, with its request as asked and as sent. One that `is_given` no provider has seen."""
        shape, reply = wire.shape_of(about), wire.read_reply(about, response)
        self.live_calls.update(() if is_given else (call.id for call in reply.tool_calls))
        self._live_links[_reply_key(reply)] = _link(shape, asked)
        if reply.id and shape.may_be_continued(args):
            self._live[reply.id] = _Kept(
                args, response, self._before(shape, args), self.thread(shape, asked), is_live=True, is_given=is_given
            )
            if len(self._live) > _MOST_KEPT:
                del self._live[next(iter(self._live))]

    def whole(self, shape: Shape, args: RequestArgs) -> RequestArgs:
        """The request with all that the provider keeps for it spelled out, as far back as we have seen it."""
        if (last := self._before(shape, args)) is None:
            return args
        chain = [last]
        while chain[-1].whole is None and chain[-1].before:
            chain.append(chain[-1].before)
        first = chain[-1]
        whole = first.whole or (first.args if first.is_live else self._reveal(first.args))
        first.whole = None  # Each is nearly as long as the next, so only the newest is kept.
        for earlier, later in zip(chain[:0:-1], chain[-2::-1], strict=True):
            sent = later.args if later.is_live else self._reveal(later.args)
            whole = shape.inlined(sent, whole, shape.documents(earlier.response))
        last.whole = whole
        return shape.inlined(args, whole, shape.documents(last.response))

    def cannot_continue(self, shape: Shape, args: RequestArgs) -> bool:
        """Whether the provider would refuse the reply that a request names: we wrote it, or the original used it up."""
        kept = self._before(shape, args)
        return kept is not None and (kept.is_given or (shape.continues_once and not kept.is_live))

    def goes_on_live(self, shape: Shape, args: RequestArgs) -> bool:
        """Whether a request names a reply that the provider gave in this fork."""
        kept = self._before(shape, args)
        return kept is not None and kept.is_live and not kept.is_given

    def thread(self, shape: Shape, args: RequestArgs) -> Thread:
        return _going_on(thread_of(shape, args), self._before(shape, args))

    def openings(self, args: RequestArgs) -> Iterator[str]:
        """How the requests that led to this one began. A program may since have dropped or summarised that."""
        key, seen = _latest_reply(args), set()
        while key and key not in seen and (link := self._live_links.get(key) or self._recorded_links.get(key)):
            yield link.opening
            seen.add(key)
            key = link.follows

    def _before(self, shape: Shape, args: RequestArgs) -> _Kept | None:
        previous = shape.previous(args)
        return self._live.get(previous) or self._recorded.get(previous) if previous else None

    def _answered(self) -> Iterator[tuple[Step, Tree]]:
        for step in self._run.steps:
            if step.kind == "model" and isinstance(step.args_tree, dict) and not tag_of(step.args_tree):
                yield step, self._given if self._given and step.index == self._at else step.result_tree

    @functools.cached_property
    def _recorded(self) -> dict[str, _Kept]:
        found: dict[str, _Kept] = {}
        for step, response in self._answered():
            reply_id = wire.read_reply(step.about, response).id
            is_superseded = reply_id in found and self._at is not None and step.index >= self._at
            if reply_id and not is_superseded:
                shape = wire.shape_of(step.about)
                before = found.get(shape.previous(step.args_tree) or "")
                thread = _going_on(thread_of(shape, step.asked_tree), found.get(shape.previous(step.asked_tree) or ""))
                is_given = response is self._given or bool(step.facts.get("given"))
                found[reply_id] = _Kept(step.args_tree, response, before, thread, is_live=False, is_given=is_given)
        return found

    @functools.cached_property
    def _recorded_links(self) -> dict[str, _Link]:
        return {
            _reply_key(wire.read_reply(step.about, response)): _link(wire.shape_of(step.about), step.asked_tree)
            for step, response in self._answered()
        }


def _going_on(own: Thread, before: _Kept | None) -> Thread:
    """A request that continues a reply repeats at most a part of the system prompt, unless it has another."""
    if before is None:
        return own
    return before.thread if own.system in before.thread.system else before.thread._replace(system=own.system)


def _link(shape: Shape, args: RequestArgs) -> _Link:
    return _Link(thread_of(shape, args).opening, _latest_reply(args))


def _reply_key(reply: Reply) -> str:
    return reply.tool_calls[-1].id or reply.tool_calls[-1].name if reply.tool_calls else reply.text.strip()


def _latest_reply(args: RequestArgs) -> str | None:
    try:
        said = read_message(next(item for item in reversed(history(args)) if is_the_models(item)))[0]
    except (StopIteration, *MALFORMED):
        return None
    return _reply_key(Reply(as_text(said.content or ""), said.asks))
