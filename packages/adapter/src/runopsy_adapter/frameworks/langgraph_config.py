"""A LangGraph run's `thread_id`, and the plain values of its `configurable` and `metadata`, become tags."""

from collections.abc import Callable
from typing import Any

from runopsy_adapter.frameworks.patching import around
from runopsy_adapter.tags import infer_tags

_ITS_OWN = ("_", "langgraph_", "checkpoint_", "ls_", "lc_", "thread_id")


def patch(module: Any) -> None:
    # Without this name a run only lacks the tags.
    if hasattr(module, "ensure_config"):
        around(module, "ensure_config", _tagging)


def _tagging(ensure_config: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    config = ensure_config(*args, **kwargs)
    given = {**(config.get("metadata") or {}), **(config.get("configurable") or {})}
    own = {key: value for key, value in given.items() if isinstance(key, str) and not key.startswith(_ITS_OWN)}
    infer_tags({**own, "thread": given.get("thread_id")})
    return config
