"""Step numbers, folded for reading."""

from collections.abc import Sequence


def fold(indexes: Sequence[int], most: int = 5) -> str:
    """`1-4,7,9`; past `most` parts, the first few, the last, and a count."""
    parts: list[list[int]] = []
    for index in indexes:
        if parts and parts[-1][1] == index - 1:
            parts[-1][1] = index
        else:
            parts.append([index, index])
    texts = [str(a) if a == b else f"{a}-{b}" for a, b in (parts if len(parts) <= most else [*parts[:2], parts[-1]])]
    return ",".join(texts) if len(parts) <= most else f"{texts[0]},{texts[1]}..{texts[2]} ({len(indexes):,})"


def steps_phrase(indexes: Sequence[int]) -> str:
    return f"step{'s' * (len(indexes) > 1)} {fold(indexes)}"


def some(names: Sequence[str], most: int = 3) -> str:
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:most]) + (f" and {len(unique) - most} more" if len(unique) > most else "")
