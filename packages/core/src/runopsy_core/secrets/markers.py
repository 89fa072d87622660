"""Which of the rules' markers a text may hold. Looking for each in turn is slow in megabytes of it."""

import functools

_LONG_CHARS = 1 << 20
_WINDOW_CHARS, _LONGEST_MARKER = 1 << 19, 64
_NUMBERS_ALIKE = bytes.maketrans(b"123456789", b"0" * 9)


def _words(text: str) -> list[bytes]:
    return text.encode("ascii", "replace").translate(_NUMBERS_ALIKE).split()


@functools.cache
def _by_sign(markers: tuple[str, ...]) -> dict[str, set[str]]:
    """Each marker under its rarest character, since one character is far quicker to look for."""
    groups: dict[str, set[str]] = {}
    for marker in markers:
        groups.setdefault(next((sign for sign in '@\\=_":-zjqx' if sign in marker), ""), set()).add(marker)
    return groups


def held_by(lowered: str, markers: tuple[str, ...]) -> set[str]:
    """At least those that it holds. A long text repeats its words, so each is looked at once a window."""
    if len(lowered) < _LONG_CHARS:
        groups = (group for sign, group in _by_sign(markers).items() if sign in lowered)
        return {marker for group in groups for marker in group if marker in lowered}
    sought, found = {marker: _words(marker) for marker in markers}, set[str]()
    for start in range(0, len(lowered), _WINDOW_CHARS):
        vocabulary = b" ".join(set(_words(lowered[start : start + _WINDOW_CHARS + _LONGEST_MARKER])))
        found.update(
            [marker for marker, words in sought.items() if marker not in found and all(w in vocabulary for w in words)]
        )
    return found
