"""Finds a placeholder in a request, where a replay has given the program one in place of a secret."""

import base64
import contextlib
from urllib.parse import unquote

from runopsy_adapter.wire.http import Headers
from runopsy_core.secrets.redaction import PLACEHOLDERS


def place_of_placeholder(url: str, headers: Headers, body: bytes) -> str | None:
    """Such as "its header cookie". The headers' names are in lower case."""
    for name, value in headers:
        if value[:6].lower() == "basic ":
            with contextlib.suppress(ValueError):
                value = base64.b64decode(value[6:]).decode()
        if PLACEHOLDERS.search(value):
            return f"its header {name}"
    if PLACEHOLDERS.search(unquote(url)):
        return "its URL"
    return "its body" if b"[REDACTED" in body or b"%5BREDACTED" in body else None
