"""Sends a function that no import can reach, such as a notebook's, from this process to a fork."""

import functools
import io
from typing import Any

import cloudpickle

from runopsy_core.errors import RunopsyError

_CLIENT_OPTIONS = {
    "openai": ("api_key", "base_url", "organization", "project", "timeout", "max_retries"),
    "anthropic": ("api_key", "auth_token", "base_url", "timeout", "max_retries"),
    "httpx": ("base_url", "headers", "params", "timeout", "follow_redirects", "auth"),
    "httpx2": ("base_url", "headers", "params", "timeout", "follow_redirects", "auth"),
}
_CLIENTS = ("OpenAI", "AsyncOpenAI", "Anthropic", "AsyncAnthropic", "Client", "AsyncClient")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """A client holds locks and sockets, so the fork builds one with the same settings."""
        cls: Any = type(value)
        names = _CLIENT_OPTIONS.get(str(cls.__module__).partition(".")[0])
        if names is None or cls.__name__ not in _CLIENTS:
            return super().reducer_override(value)
        options = {name: getattr(value, name) for name in names}
        if headers := getattr(value, "_custom_headers", None):
            options["default_headers"] = headers
        return functools.partial(cls, **{**options, "base_url": str(options["base_url"])}), ()


def ship(function: Any) -> bytes:
    data = io.BytesIO()
    try:
        _Pickler(data).dump(function)
    except Exception as error:
        raise RunopsyError(
            f"{function.__name__} uses something that cannot be sent to the fork ({error}); "
            "create that inside the function, or move the agent to a module."
        ) from None
    return data.getvalue()
