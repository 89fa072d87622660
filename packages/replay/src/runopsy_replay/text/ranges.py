"""Step numbers, folded for reading."""

from collections.abc import Sequence


def fold(indexes: Sequence[int], most: int = 5) -> str:
    """`1-4,7,9`; past `most` parts, the first few, the last, and a count."""
    starts = [place for place, index in enumerate(indexes) if not place or indexes[place - 1] != index - 1]

    def part(number: int) -> str:
        first, last = indexes[starts[number]], indexes[starts[number + 1] - 1 if number + 1 < len(starts) else -1]
        return str(first) if first == last else f"{first}-{last}"

    if len(starts) <= most:
        return ",".join(map(part, range(len(starts))))
    return f"{part(0)},{part(1)}..{part(len(starts) - 1)} ({len(indexes):,})"


def steps_phrase(indexes: Sequence[int]) -> str:
    return f"step{'s' * (len(indexes) > 1)} {fold(indexes)}"


def some(names: Sequence[str], most: int = 3) -> str:
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:most]) + (f" and {len(unique) - most} more" if len(unique) > most else "")


def shorten(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 3]}\n[... {len(text) - limit:,} characters left out ...]\n{text[-(limit - limit // 3) :]}"
