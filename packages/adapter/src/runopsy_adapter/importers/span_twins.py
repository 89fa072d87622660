"""Tells when two instrumentors, side by side, have each written a span for one call."""

from typing import Any, NamedTuple

from runopsy_adapter.importers import span_fields
from runopsy_adapter.importers.trace import digest
from runopsy_adapter.wire.conversation import MALFORMED, Json


class Sighting(NamedTuple):
    """One span's account of a call. What the span does not say is None."""

    writer: str
    start: int
    end: int
    name: str | None
    id: Any
    content: tuple[Any, ...]


def writer_of(scope: str, fields: Json) -> str:
    """The instrumentor, by its name and its convention, since a collector may drop the name."""
    if "openinference.span.kind" in fields:
        return f"{scope} openinference"
    return f"{scope} openllmetry" if fields.keys() & {"traceloop.span.kind", "llm.request.type"} else scope


def model_content(fields: Json) -> tuple[Any, ...]:
    """Conventions spell a request in their own ways, so a call is known by its reply and its counts."""
    try:
        reply = span_fields.reply(fields)
    except MALFORMED:
        reply = None
    text = reply.content.strip() or None if reply else None
    asks = digest([[ask.name, ask.arguments] for ask in reply.asks]) if reply and reply.asks else None
    return text, asks, span_fields.tokens(fields).counts[1] or None


def tool_content(fields: Json) -> tuple[Any, ...]:
    arguments = span_fields.tool_arguments(fields)
    # Some instrumentors keep only a text of the arguments, which cannot be compared.
    return (None if arguments is None or arguments.keys() & {"input", "args"} else digest([arguments]),)


def are_twins(one: Sighting, other: Sighting) -> bool:
    if one.writer == other.writer or one.start > other.end or other.start > one.end:
        return False
    if one.name and other.name and one.name not in other.name and other.name not in one.name:
        return False  # One may name a model with its provider or its date.
    if one.id and other.id:
        return bool(one.id == other.id)
    overlap = min(one.end, other.end) - max(one.start, other.start)
    if 2 * overlap < min(one.end - one.start, other.end - other.start):
        return False
    return all(a is None or b is None or a == b for a, b in zip(one.content, other.content, strict=True))
