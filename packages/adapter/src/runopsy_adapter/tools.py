"""The tool seam: `@tool`, and the functions through which framework adapters make the same calls."""

import contextlib
import functools
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, ParamSpec, TypeVar, overload

from runopsy_adapter import calls
from runopsy_adapter.calls import Call, PendingCall
from runopsy_adapter.objects.arguments import RECEIVER, Arguments, Keywords
from runopsy_adapter.objects.generators import Driven, async_delegate, drive
from runopsy_core.errors import RunopsyError
from runopsy_core.values.encoding import encode, type_name
from runopsy_core.values.trees import TAG, Tree, is_partial, tag_of, tagged

if TYPE_CHECKING:
    from runopsy_core.run.records import About

Effect = Literal["read", "write", "external", "destructive", "unknown"]
EFFECTS: tuple[Effect, ...] = ("read", "write", "unknown", "external", "destructive")
"""Mildest first."""

P = ParamSpec("P")
R = TypeVar("R")
Changes = Keywords
"""The arguments that a fork's change replaced, by name. Empty nearly always."""


class ToolSpec(NamedTuple):
    name: str
    effect: str | None = None
    about: "About | None" = None
    kind: str = "tool"
    duplicate_name: str | None = None
    """A tool of this name, called directly inside this one, is the same call seen by a second seam."""
    applies: Callable[[calls.CallContext, Keywords], bool] | None = None
    """Whether a call with these arguments is a step. By default every call is."""
    hide: Callable[[PendingCall, Tree], Tree] = lambda pending, result: result
    """Takes out of a result the secrets that only the call's arguments show to be such."""


DECLARATION = "__runopsy_tool__"
"""The attribute in which a decorated function keeps its `ToolSpec`. `functools.wraps` passes it on."""


def check_effect(effect: str | None) -> None:
    if effect is not None and effect not in EFFECTS:
        raise RunopsyError(f"There is no effect {effect!r}; use one of {', '.join(EFFECTS)}.")


def begin_tool(spec: ToolSpec, arguments: Callable[[], Keywords]) -> PendingCall | None:
    """Begin a tool call. None means: just perform it, for there is no run, or it has its step already."""
    context = calls.current(adopt=True)
    if context is None:
        return None
    name, effect, about, kind, duplicate_name, applies, _ = spec
    outer = context.inside
    if outer is not None and outer.duplicate_name == name:
        outer.duplicate_name = duplicate_name
        return None
    given = arguments()
    receiver = given.pop(RECEIVER, None)
    if applies and not applies(context, given):
        return None
    args, objects = encode(given), {} if receiver is None else {"self": receiver}
    if is_partial(args):
        if args.get(TAG) == "opaque":
            args = {key: encode(value) for key, value in given.items()}
        objects |= {key: value for key, value in given.items() if is_partial(args.get(key, args))}
    implicit = context.handler.implicit_arguments(objects) if objects and context.handler else None
    if implicit:
        about = {**about, "implicit": implicit.record} if about else {"implicit": implicit.record}
    pending = calls.begin(context, Call(kind, name, args, effect, about))
    pending.duplicate_name = duplicate_name
    if implicit:
        pending.altered = implicit.altered
    return pending


def _changes(pending: PendingCall) -> Changes:
    return {} if pending.new_args is None else pending.revive(pending.new_args)


def _served(pending: PendingCall) -> Any:
    assert pending.answer is not None
    value = pending.revive(pending.answer.tree)
    if pending.answer.failed:
        raise value
    return value


async def await_cancellation(pending: PendingCall) -> None:
    """Wait for a served call's turn. If the original was cancelled, wait for the program to cancel it again."""
    import asyncio

    for seconds in pending.handler.pauses(pending):
        await asyncio.sleep(seconds)
    if pending.answer is not None and pending.answer.cancelled_after is not None:
        await asyncio.sleep(2 * pending.answer.cancelled_after + 2)
        pending.revive(tagged("opaque", "result: the original call was cancelled, and this one was not"))


def call_tool(spec: ToolSpec, arguments: Callable[[], Keywords], perform: Callable[[Changes], R]) -> R:
    """Make one tool call through the current handler. `perform` runs only if the call is to be live."""
    pending = begin_tool(spec, arguments)
    if pending is None:
        return perform({})
    if pending.answer is not None:
        return _served(pending)  # type: ignore[no-any-return]
    try:
        result = pending.run(perform, _changes(pending))
    except BaseException as error:
        pending.fail(error)
        raise
    pending.handler.finish(pending, "ok", spec.hide(pending, encode(result)))
    return result


async def acall_tool(
    spec: ToolSpec, arguments: Callable[[], Keywords], perform: Callable[[Changes], Awaitable[R]]
) -> R:
    """`call_tool` for a coroutine."""
    pending = begin_tool(spec, arguments)
    if pending is None:
        return await perform({})
    if pending.answer is not None:
        await await_cancellation(pending)
        return _served(pending)  # type: ignore[no-any-return]
    try:
        with pending:
            result = await perform(_changes(pending))
    except BaseException as error:
        pending.fail(error)
        raise
    pending.finish(spec.hide(pending, encode(result)))
    return result


def _heard_tree(given: Any, is_thrown: bool) -> Tree:
    if given is None:
        return None
    return {"thrown": type_name(type(given))} if is_thrown else {"sent": encode(given)}


class _Yields:
    """Collects what a live generator yields. Its one step lasts until it is exhausted or closed."""

    def __init__(self, pending: PendingCall) -> None:
        self.pending = pending
        self.items: list[Tree] = []
        self.heard: dict[str, Tree] = {}
        """What the caller sent or threw in, by the number of items that it had by then."""
        pending.abandon = self.finish

    def hear(self, given: Any, is_thrown: bool) -> None:
        if given is not None:
            self.heard[str(len(self.items))] = _heard_tree(given, is_thrown)

    def _tree(self, **more: Tree) -> Tree:
        return tagged("stream", self.items, **more, **({"heard": self.heard} if self.heard else {}))

    def add(self, item: Any) -> Any:
        self.items.append(encode(item))
        return item

    def finish(self, returned: Any = None) -> None:
        more = {} if returned is None else {"returned": encode(returned)}
        self.pending.finish(self._tree(**more))

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self.pending.handler.finish(self.pending, "error", self._tree(error=encode(error)))
        elif isinstance(error, GeneratorExit):
            self.finish()
        else:
            self.pending.fail(error)


def _served_stream(pending: PendingCall) -> Generator[Any, Any, Any]:
    from runopsy_core.run.identity import first_difference  # Only a replay needs it.

    assert pending.answer is not None
    tree = pending.answer.tree
    if tag_of(tree) != "stream":
        value = _served(pending)
        yield from value if isinstance(value, list | tuple) else [value]
        return None
    heard = tree.get("heard", {})
    for count, item in enumerate(tree["v"], 1):
        value, recorded = pending.revive(item), heard.get(str(count))
        try:
            given = _heard_tree((yield value), is_thrown=False)
        except Exception as error:
            is_last = count == len(tree["v"])
            if not heard or (is_last and tree.get("error", {}).get("type") == type_name(type(error))):
                raise
            given = _heard_tree(error, is_thrown=True)
        if heard and first_difference(recorded, given):
            pending.revive(tagged("opaque", "result: the original generator was sent or thrown something else"))
    if "error" in tree:
        raise pending.revive(tree["error"])
    return pending.revive(tree.get("returned"))


def stream_tool(
    spec: ToolSpec, arguments: Callable[[], Keywords], perform: Callable[[Changes], Generator[Any, Any, Any]]
) -> Generator[Any, Any, Any]:
    pending = begin_tool(spec, arguments)
    if pending is None or pending.answer is not None:
        return (yield from perform({}) if pending is None else _served_stream(pending))
    yields = _Yields(pending)
    try:
        result = yield from drive(Driven(perform(_changes(pending)), pending, yields.add, yields.hear))
    except BaseException as error:
        yields.fail(error)
        raise
    yields.finish(result)
    return result


async def _served_async_stream(pending: PendingCall) -> AsyncGenerator[Any, Any]:
    await await_cancellation(pending)
    tape = _served_stream(pending)
    resume: Callable[[Any], Any] = tape.send
    given = None
    while True:
        try:
            item = resume(given)
        except StopIteration:
            return
        try:
            resume, given = tape.send, (yield item)
        except Exception as error:
            resume, given = tape.throw, error


@contextlib.contextmanager
def _async_stream(
    spec: ToolSpec, arguments: Callable[[], Keywords], perform: Callable[[Changes], AsyncGenerator[Any, Any]]
) -> Iterator[Driven]:
    pending = begin_tool(spec, arguments)
    if pending is None or pending.answer is not None:
        yield Driven(perform({}) if pending is None else _served_async_stream(pending))
        return
    yields = _Yields(pending)
    try:
        yield Driven(perform(_changes(pending)), pending, yields.add, yields.hear)
    except BaseException as error:
        yields.fail(error)
        raise
    yields.finish()


def wrap(function: Callable[..., Any], spec: ToolSpec) -> Callable[..., Any]:
    """A function of the same sort and signature, whose calls go through the current handler."""
    binder = Arguments(function)

    def changed(args: tuple[Any, ...], kwargs: Keywords, changes: Changes) -> Any:
        new_args, new_kwargs = binder.replaced(args, kwargs, changes)
        return function(*new_args, **new_kwargs)

    def parts(args: tuple[Any, ...], kwargs: Keywords) -> tuple[Any, Any]:
        return (
            lambda: binder.by_name(args, kwargs),
            lambda changes: changed(args, kwargs, changes) if changes else function(*args, **kwargs),
        )

    def plain(*args: Any, **kwargs: Any) -> Any:
        arguments, perform = parts(args, kwargs)
        return call_tool(spec, arguments, perform)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await acall_tool(spec, *parts(args, kwargs))

    def generator(*args: Any, **kwargs: Any) -> Any:
        return (yield from stream_tool(spec, *parts(args, kwargs)))

    async_generator = async_delegate(lambda *args, **kwargs: _async_stream(spec, *parts(args, kwargs)))
    return same_sort(function, plain, coroutine, generator, async_generator)


def same_sort(function: Callable[..., Any], *wrappers: Callable[..., Any]) -> Callable[..., Any]:
    """Pick among a plain, a coroutine, a generator and an async generator wrapper."""
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    chosen = next((wrapper for test, wrapper in zip(tests, wrappers[1:], strict=True) if test(function)), wrappers[0])
    return functools.wraps(function)(chosen)


@overload
def tool(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def tool(
    *, effect: Effect | None = None, name: str | None = None, shell: str | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def tool(
    function: Any = None, /, *, effect: str | None = None, name: str | None = None, shell: str | None = None
) -> Any:
    """Make a function's calls steps of the run. Outside a run it stays a plain function.

    `effect` says what the tool does: `read`, `write` (the workspace only), `external` or `destructive`.
    Without it the effect is guessed from the name. `shell` names the parameter that holds a shell
    command, so that each call is judged by its command.
    """
    check_effect(effect)
    if function is not None and not callable(function):
        raise RunopsyError(f"@tool takes its options by name, as in @tool(effect={function!r}).")

    def decorate(target: Callable[..., Any]) -> Callable[..., Any]:
        own_name = getattr(target, "__name__", type(target).__name__)
        if shell is not None and shell not in inspect.signature(target).parameters:
            raise RunopsyError(f"shell={shell!r} must name a parameter of {own_name}().")
        spec = ToolSpec(name or own_name, effect, {"shell": shell} if shell else None)
        wrapper = wrap(target, spec)
        setattr(wrapper, DECLARATION, spec)
        return wrapper

    return decorate if function is None else decorate(function)
