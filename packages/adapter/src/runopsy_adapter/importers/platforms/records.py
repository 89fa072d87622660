"""What the platforms' exports share: records in boxes, times in several forms, and JSON inside text."""

import contextlib
import json
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from runopsy_adapter.wire.conversation import MALFORMED, Json, embedded

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Layout(NamedTuple):
    """How one platform's export holds its spans."""

    is_span: Callable[[Json], bool]
    boxes: tuple[str, ...]
    """The keys under which a page of results, a trace or a span holds more of them."""
    as_otlp: Callable[[Json], Json]

    def spans_in(self, record: Any) -> Iterator[Json]:
        if isinstance(record, list):
            for item in record:
                yield from self.spans_in(item)
        elif isinstance(record, dict):
            if self.is_span(record):
                yield record
            for key in self.boxes:
                yield from self.spans_in(embedded(record.get(key)))

    def recognises(self, record: Any) -> bool:
        return next(self.spans_in(record), None) is not None

    def otlp_spans(self, records: Iterable[Any]) -> Iterator[tuple[str, Any]]:
        for record in records:
            for span in self.spans_in(record):
                try:
                    yield "", self.as_otlp(span)
                except MALFORMED:
                    yield "", None  # The reader makes a gap of it.


def otlp_span(ids: tuple[Any, Any, Any], name: Any, times: tuple[Any, Any], attributes: Json, status: Json) -> Json:
    """`ids` are those of the trace, the span and its parent."""
    return {
        **dict(zip(("traceId", "spanId", "parentSpanId"), (it or None for it in ids), strict=True)),
        "name": name,
        "startTimeUnixNano": nanoseconds(times[0]),
        "endTimeUnixNano": nanoseconds(times[1]),
        "attributes": {key: value for key, value in attributes.items() if value is not None},
        "status": status,
    }


def nanoseconds(stamp: Any) -> int:
    """Of an ISO 8601 time, or of a count since 1970 whose size shows its unit. 0 for none."""
    if not stamp:
        return 0
    try:
        count = stamp if isinstance(stamp, int) else float(stamp)
    except ValueError:
        moment = datetime.fromisoformat(stamp.strip())
        return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1) * 1000
    return int(count * next((scale for scale in (10**9, 10**6, 10**3) if count * scale < 1e19), 1))


def decoded(value: Any) -> Any:
    """A value that may have been written as JSON text, and that text once more."""
    if isinstance(value, str) and value.startswith('"'):
        with contextlib.suppress(ValueError):
            value = json.loads(value)
    return embedded(value)


def object_in(value: Any) -> Json:
    return found if isinstance(found := decoded(value), dict) else {}
