"""Delta debugging: the few of many items that something depends on."""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def minimise(items: Sequence[T], suffices: Callable[[list[T]], bool]) -> list[T]:
    """A part of `items` that suffices, and from which no one item can go. All of them are taken to suffice.

    It drops what it can, and halves what it cannot: about 2k log(n/k) trials for k items of n.
    """
    kept: set[int] = set(range(len(items)))
    failed: set[frozenset[int]] = set()
    waiting, before = [sorted(kept)], len(kept)
    while waiting:
        part = waiting.pop()
        trial = frozenset(kept.difference(part))
        if part and trial not in failed and suffices([items[index] for index in sorted(trial)]):
            kept = set(trial)
        else:
            failed.add(trial)
            if len(part) > 1:
                waiting += [part[: len(part) // 2], part[len(part) // 2 :]]
        if not waiting and len(kept) < before:
            # An item may have been needed only by one that has since gone.
            waiting, before = [[index] for index in sorted(kept)], len(kept)
    return [items[index] for index in sorted(kept)]
