"""`yield from`, for plain and async generators, with a look at what passes each way."""

import contextlib
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, NamedTuple


class Driven(NamedTuple):
    source: Any
    """A generator, or an async one."""
    scope: Any = contextlib.nullcontext()
    """Entered only while the source itself runs."""
    seen: Callable[[Any], Any] = lambda item: item
    """Is given each item, and returns it."""
    heard: Callable[[Any, bool], None] = lambda given, is_thrown: None
    """Is given what the caller sends or throws in."""


def drive(driven: Driven) -> Generator[Any, Any, Any]:
    source, scope, seen, heard = driven
    given, is_thrown = None, False
    while True:
        try:
            with scope:
                item = source.throw(given) if is_thrown else source.send(given)
        except StopIteration as stop:
            return stop.value
        try:
            given, is_thrown = (yield seen(item)), False
        except GeneratorExit:
            with scope:
                source.close()
            raise
        except BaseException as error:
            given, is_thrown = error, True
        heard(given, is_thrown)


def _first_step(source: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hidden from the event loop, which at its end would close the source while its delegate is closing it too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return source.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def async_delegate(
    opened: Callable[..., contextlib.AbstractContextManager[Driven]],
) -> Callable[..., AsyncGenerator[Any, Any]]:
    """An async generator function that behaves as the source which `opened` gives for the same arguments."""

    async def delegate(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with opened(*args, **kwargs) as (source, scope, seen, heard):
            step = _first_step(source)
            while True:
                try:
                    with scope:
                        item = await step
                except StopAsyncIteration:
                    return
                try:
                    sent = yield seen(item)
                except GeneratorExit:
                    with scope:
                        await source.aclose()
                    raise
                except BaseException as error:
                    heard(error, True)
                    step = source.athrow(error)
                else:
                    heard(sent, False)
                    step = source.asend(sent)

    return delegate
