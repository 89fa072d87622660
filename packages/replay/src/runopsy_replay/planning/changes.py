"""The changes that a fork can make. Each is plain data, so that a plan can hold it."""

import builtins
import os
import posixpath
from typing import Any

from runopsy_core.errors import RunopsyError
from runopsy_core.model import Step
from runopsy_core.trees import contains_tag, tag_of
from runopsy_core.values import encode
from runopsy_replay.routing.spec import ChangeData, FileChange, ValueChange, ValueKind


class Change:
    def __init__(self, kind: ValueKind, value: Any = None) -> None:
        self.data: ChangeData = ValueChange(kind=kind, value=encode(value))
        if contains_tag(self.data, "opaque"):
            raise RunopsyError(
                f"That {type(value).__name__} cannot be kept in a plan; use plain data, a dataclass or a model."
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data['value']!r})"


class Result(Change):
    """The step returns `value` instead, and is not performed."""

    def __init__(self, value: Any) -> None:
        super().__init__("result", value)


class Error(Change):
    """The step raises `exc` instead, and is not performed. Text such as `"TimeoutError: slow"` names its type."""

    def __init__(self, exc: BaseException | type[BaseException] | str) -> None:
        if isinstance(exc, str):
            name, _, message = exc.partition(":")
            named = getattr(builtins, name.strip(), None)
            known = isinstance(named, type) and issubclass(named, Exception) and not issubclass(named, UnicodeError)
            exc = named(message.strip()) if known and named else RuntimeError(exc)
        error = exc() if isinstance(exc, type) else exc
        if not isinstance(error, BaseException):
            raise RunopsyError(f"Error() takes an exception or text, not {type(exc).__name__}.")
        super().__init__("error", error)


class Args(Change):
    """The step is called with these arguments replaced. It still meets the gate."""

    def __init__(self, /, **arguments: Any) -> None:
        if not arguments:
            raise RunopsyError("Name at least one argument to change.")
        super().__init__("args", arguments)


class Model(Change):
    """The fork step's conversation goes to this model from there on."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name.strip():
            raise RunopsyError("Give the name of a model.")
        super().__init__("model", name)


class System(Change):
    """The fork step's conversation has this system prompt from there on."""

    def __init__(self, text: str) -> None:
        super().__init__("system", str(text))


class File(Change):
    """A file of the workspace has this content from the fork step on. None removes it."""

    def __init__(self, path: str | os.PathLike[str], content: str | bytes | None) -> None:
        if not isinstance(content, str | bytes | None):
            raise RunopsyError(f"A file's content is text, bytes or None, not {type(content).__name__}.")
        self.data = FileChange(kind="file", value=encode(content), path=posixpath.normpath(os.fspath(path)))


class Code(Change):
    """Today's code runs in place of the recorded code."""

    def __init__(self) -> None:
        super().__init__("code")


class Resample(Change):
    """Nothing is altered, but the step runs live again."""

    def __init__(self) -> None:
        super().__init__("resample")


def borrowed(step: Step) -> Change:
    """The change that makes a step end as `step` did."""
    if not step.has_result:
        raise RunopsyError(f"Step {step.index} ({step.name}) has no result to borrow; choose one that finished.")
    change = Change("error" if tag_of(step.result_tree) == "error" and step.status == "error" else "result")
    change.data["value"] = step.result_tree
    return change
