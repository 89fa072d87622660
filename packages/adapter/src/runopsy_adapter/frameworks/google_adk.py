"""Google's Agent Development Kit. The step is inside its confirmations and callbacks."""

from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

import wrapt

from runopsy_adapter.frameworks.function_tools import Framework, replacing, warn_of_version

_FRAMEWORK = Framework("google.adk", "google.adk")
_PLACE = "google.adk.tools.function_tool"


def patch(module: ModuleType) -> None:
    # Its modules load lazily and in cycles, so importing one here could break the program's own import.
    if PathFinder.find_spec(_PLACE, [f"{folder}/tools" for folder in module.__path__]) is None:
        raise ModuleNotFoundError(_PLACE)
    wrapt.register_post_import_hook(_attach, _PLACE)


def _attach(module: ModuleType) -> None:
    try:
        _FRAMEWORK.attach(module.FunctionTool, "run_async", _stand_in)
    except AttributeError as error:
        warn_of_version("google.adk", error)


def _stand_in(tool: Any) -> Any:
    return replacing(tool, func=_FRAMEWORK.step(tool.name, tool.func))
