"""Random draws. A few between two steps are recorded one by one; a burst, as the generator's state.

The state is 2.5 kB, so it is kept once, and later bursts say how far the generator has moved since.
"""

import _random
from collections.abc import Callable
from typing import Any

from runopsy_adapter.calls import CallContext

SINGLE_DRAWS = 4
INSTALLED_READS = 64


class Read:
    """Reads values on behalf of one function of the user's."""

    def __init__(self, context: CallContext, caller: str) -> None:
        self.context = context
        self.caller = caller

    def __call__(self, kind: str, read: Callable[[], Any]) -> Any:
        assert self.context.handler is not None
        return self.context.handler.value(f"{self.caller}:{kind}", self.context, read)


class InstalledRead(Read):
    """For installed code, which may poll the clock: only its first reads after each step are kept."""

    def __call__(self, kind: str, read: Callable[[], Any]) -> Any:
        context, handler = self.context, self.context.handler
        assert handler is not None
        if context.draws is None:
            context.draws = {}
        count, ahead = context.draws.get((self.caller, kind), (0, 0))
        if count >= INSTALLED_READS and not kind.startswith("random"):
            # A replay's clock goes on from the last value that it gave.
            return read() + ahead if kind == "clock" else read()
        value = super().__call__(kind, read)
        context.draws[self.caller, kind] = (count + 1, value - read() if kind == "clock" and handler.replaying else 0)
        return value


class Shadow:
    """A copy of a generator as the recording knows it."""

    def __init__(self) -> None:
        self.generator = _random.Random()
        self.words = 0

    def follow(self, state: list[int] | None, words: int) -> None:
        if state is not None:
            self.generator.setstate(tuple(state))
        elif words > self.words:
            self.generator.getrandbits(32 * (words - self.words))
        self.words = words

    def draw(self, name: str, args: tuple[int, ...]) -> Any:
        self.words += words_in(args)
        return getattr(self.generator, name)(*args)


def words_in(args: tuple[int, ...]) -> int:
    """How many 32-bit words `random()` or `getrandbits(k)` takes."""
    return (args[0] + 31) // 32 if args else 2


def recorded_draw(read: Read, generator: Any, name: str, args: Any, value: Any) -> Any:
    """What the program gets for a draw that just gave `value`."""
    context = read.context
    assert context.handler is not None
    if context.draws is None:
        context.draws = {}
    key = (read.caller, id(generator))
    count, replayed = context.draws.get(key, (0, None))
    if count <= SINGLE_DRAWS:
        value = read(f"random{args[0] if args else ''}", lambda: value)
        # A burst inside a tool is not kept: a served tool draws nothing.
        if count == SINGLE_DRAWS and context.inside is None:
            replayed = _begin_burst(context.handler.shadows.setdefault(read.caller, Shadow()), read, generator)
    elif replayed is not None:
        value = replayed.draw(name, args)
    context.draws[key] = (count + 1, replayed)
    return value


def _begin_burst(shadow: Shadow, read: Read, generator: Any) -> Shadow | None:
    """Returns the shadow to draw from, if the burst is a recorded one."""
    live = []

    def describe() -> list[Any]:
        state, words = _random.Random.getstate(generator), generator._runopsy_words
        if 0 <= words - shadow.words < 1 << 24:
            shadow.follow(None, words)
        live.append(True)
        return [None if shadow.generator.getstate() == state else list(state), words]

    shadow.follow(*read("random-burst", describe))
    return None if live else shadow
