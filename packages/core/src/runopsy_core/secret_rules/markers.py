"""Which of the rules' markers a text may hold. Looking for each in turn is slow in megabytes of it."""

from collections.abc import Container, Iterable

_LONG_CHARS = 1 << 20
_WINDOW_CHARS, _LONGEST_MARKER = 1 << 19, 64
_NUMBERS_ALIKE = bytes.maketrans(b"123456789", b"0" * 9)


def _words(text: str) -> list[bytes]:
    return text.encode("ascii", "replace").translate(_NUMBERS_ALIKE).split()


def held_by(lowered: str, markers: Iterable[str]) -> Container[str]:
    """At least those that it holds. A long text repeats its words, so each is looked at once a window."""
    if len(lowered) < _LONG_CHARS:
        return lowered
    sought, found = {marker: _words(marker) for marker in markers}, set[str]()
    for start in range(0, len(lowered), _WINDOW_CHARS):
        vocabulary = b" ".join(set(_words(lowered[start : start + _WINDOW_CHARS + _LONGEST_MARKER])))
        found.update(
            [marker for marker, words in sought.items() if marker not in found and all(w in vocabulary for w in words)]
        )
    return found
