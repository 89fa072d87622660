"""How runs get in: calls and handlers, the recorder, seams, frameworks and importers.

The names in `__all__` are what an adapter for another framework needs. They load on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from runopsy_adapter.frameworks.declared import describe_tool
    from runopsy_adapter.tools import acall_tool, call_tool

__all__ = ["acall_tool", "call_tool", "describe_tool"]


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        home = "frameworks.declared" if name == "describe_tool" else "tools"
        return getattr(importlib.import_module(f"{__name__}.{home}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
