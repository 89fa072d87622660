"""OTLP as protobuf: the body of an exporter's request, or several such bodies joined."""

import base64
import re
from pathlib import Path

from runopsy_adapter.importers.sources import MAX_BYTES
from runopsy_adapter.wire.conversation import Json
from runopsy_core.errors import RunopsyError

_START = re.compile(rb"\n[\x80-\xff]{0,4}[\x01-\x7f][\n\x12].{0,200}?[\x01-\x08\x0e-\x1f]", re.S)
"""The first field and its length. JSON may begin with a line break too, but holds no control characters."""


def looks_like_otlp(start: bytes) -> bool:
    return _START.match(start) is not None


def read_document(path: Path) -> Json:
    """The same traces in OTLP's JSON."""
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

    if path.stat().st_size > MAX_BYTES:
        raise RunopsyError(
            f"{path} is protobuf of over {MAX_BYTES // 10**6} MB, the limit; export fewer traces at once."
        )
    try:
        document: Json = MessageToDict(TracesData.FromString(path.read_bytes()))
    except DecodeError:
        raise RunopsyError(f"{path} is cut short, or is protobuf of another kind than OTLP's traces") from None
    scopes = (scope for resource in document.get("resourceSpans", ()) for scope in resource.get("scopeSpans", ()))
    for span in (span for scope in scopes for span in scope.get("spans", ())):
        span |= {key: base64.b64decode(span[key]).hex() for key in ("traceId", "spanId", "parentSpanId") if key in span}
    return document
