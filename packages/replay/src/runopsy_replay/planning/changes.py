"""The changes that a fork can make. Each is plain data, so that a plan can hold it."""

import builtins
import os
import posixpath
from collections.abc import Mapping
from typing import Any

from runopsy_core.errors import RunopsyError
from runopsy_core.run.model import Step
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import contains_tag, tag_of
from runopsy_replay.routing.spec import ChangeData, FileChange, ValueChange, ValueKind

_NOT_GIVEN: Any = object()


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
    """The step returns `value` instead, and is not performed. With `merge` it returns its result with those keys."""

    def __init__(self, value: Any = _NOT_GIVEN, *, merge: Mapping[str, Any] | None = None) -> None:
        if (value is _NOT_GIVEN) == (merge is None):
            raise RunopsyError("Result() takes a value, or merge={...}; give one of them.")
        if merge is None:
            super().__init__("result", value)
        elif isinstance(merge, Mapping) and merge and all(isinstance(key, str) for key in merge):
            super().__init__("merge", dict(merge))
        else:
            raise RunopsyError('A merge is an object with the keys to change, as in {"status": "delivered"}.')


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
    """The fork step's conversation has this system prompt from there on; or its own, with a part added or replaced."""

    def __init__(
        self, text: str | None = None, *, append: str | None = None, replace: tuple[str, str] | None = None
    ) -> None:
        if sum(given is not None for given in (text, append, replace)) != 1:
            raise RunopsyError("System() takes a whole prompt, append=TEXT or replace=(OLD, NEW); give one of them.")
        if append is not None:
            super().__init__("system_append", _words(append, "The text to add to the system prompt"))
        elif replace is None:
            super().__init__("system", str(text))
        elif isinstance(replace, tuple | list) and len(replace) == 2 and isinstance(replace[1], str):
            super().__init__("system_replace", [_words(replace[0], "The text to replace"), replace[1]])
        else:
            raise RunopsyError("replace takes two texts, as in replace=(old, new).")


class Message(Change):
    """The user's latest message before the fork step says this, in every request of its conversation from there on."""

    def __init__(self, text: str) -> None:
        super().__init__("message", _words(text, "The user's message"))


def _words(text: object, what: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise RunopsyError(f"{what} must be text, and not empty.")
    return text.encode(errors="replace").decode()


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
