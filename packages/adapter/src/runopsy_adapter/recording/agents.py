"""`@agent`: each call of the function is a recorded run."""

import contextlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple, ParamSpec, Protocol, TypeVar, overload

from runopsy_adapter import calls
from runopsy_adapter.objects.arguments import Keywords
from runopsy_adapter.objects.generators import Driven, async_delegate, drive
from runopsy_adapter.tools import same_sort
from runopsy_core.errors import RunopsyError
from runopsy_core.own_imports import own_imports
from runopsy_core.run.records import FunctionEntry
from runopsy_core.values.encoding import encode, type_name

P = ParamSpec("P")
R = TypeVar("R")
Folder = str | os.PathLike[str]

functions: dict[str, Callable[..., Any]] = {}
"""Every agent function by `module:qualname`, as it was under `@agent`, before any outer decorator."""
set_ups: dict[str, str] = {}
"""By the same name: what a replay of the function runs first."""
live_functions: dict[str, Callable[..., Any]] = {}
"""By run id, the functions that no import can reach: from a notebook, or made inside a function."""
on_nested_call: list[Callable[[str], None]] = []
"""Told when an agent function is called inside a run. A fork listens while it imports the module."""
stand_ins: list[Callable[..., tuple[Callable[..., Any], "AgentScope | None"]]] = []
"""The last of these takes each agent call that is in no run, and says what to call and what records it. Tests do."""


class AgentScope(Protocol):
    """Calls made inside `with recording:` are its steps."""

    def __enter__(self) -> None: ...
    def __exit__(self, *exception: Any) -> None: ...
    def end(self, output: Any = None, error: BaseException | None = None) -> None: ...


class Capturing(Protocol):
    """What `rr.Capture` is to an agent."""

    def watch_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> AgentScope | None: ...


class Options(NamedTuple):
    workspace: Folder | None = None
    checkpoints: str = "steps"
    payloads: str = "full"
    store: Folder | None = None
    capture: Capturing | None = None
    setup: str | None = None
    job: Capturing | None = None
    """For a function that the settings name: what decides whether a call of it is a run."""


def function_entry(function: Callable[..., Any], args: tuple[Any, ...], kwargs: Keywords) -> FunctionEntry:
    """How another process can call the function again."""
    target = type_name(function)  # type: ignore[arg-type]
    # A module that was loaded by its path need not be in sys.modules.
    module = sys.modules.get(function.__module__)
    namespace = vars(module) if module else getattr(inspect.unwrap(function), "__globals__", {})
    file = namespace.get("__file__")
    importable = bool(file) and os.path.isfile(file or "") and "<" not in function.__qualname__
    return {
        "kind": "function" if importable else "live",
        "target": target,
        "file": os.path.realpath(file) if importable and file else None,
        "package": namespace.get("__package__") or None,
        "args": [encode(value) for value in args],
        "parameters": positional_names(function)[: len(args)],
        "kwargs": {name: encode(value) for name, value in kwargs.items()},
        "cwd": os.getcwd(),
        "argv": encode(list(sys.argv)),
        "path": _import_path(function.__module__, file if importable else None),
        "python": sys.executable,
    }


def _import_path(module: str, file: str | None) -> list[str]:
    """Celery, for one, has the project's folder on the path only while it imports from there."""
    path = [os.path.realpath(folder) for folder in sys.path if isinstance(folder, str)]
    stem, ending = (file or "").removesuffix(".py").removesuffix("/__init__"), f"/{module.replace('.', '/')}"
    root = os.path.realpath(stem.removesuffix(ending) or "/")
    return [root, *path] if stem.endswith(ending) and root not in path else path


def is_left_behind(handler: calls.Handler) -> bool:
    """Whether this is a child process, whose calls the run that it came from cannot take."""
    return not handler.replaying and getattr(handler, "process", os.getpid()) != os.getpid()


def positional_names(function: Callable[..., Any]) -> list[str]:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return list(code.co_varnames[inspect.ismethod(function) : code.co_argcount]) if code else []


def start(function: Callable[..., Any], options: Options, args: Any, kwargs: Any) -> AgentScope | None:
    """Begin recording, unless this call is part of a run already."""
    if options.job is not None:
        return options.job.watch_call(function, args, kwargs)
    if (context := calls.current()) and not (context.handler and is_left_behind(context.handler)):
        for listener in on_nested_call:
            listener(function.__name__)
        return None
    if options.capture is not None:
        return options.capture.watch_call(function, args, kwargs)
    with own_imports():
        from runopsy_adapter import usercode
        from runopsy_adapter.recording import session
        from runopsy_core.settings import load_settings
        from runopsy_core.store.layout import Layout

    try:
        usercode.agent_packages.add(function.__module__.partition(".")[0])
        usercode.agent_packages.discard("__main__")
        entry = function_entry(function, args, kwargs)
        started = session.Session(
            "agent",
            function.__qualname__,
            entry,
            store=Layout(options.store),
            settings=load_settings(entry["cwd"]),
            workspace=options.workspace,
            checkpoints=options.checkpoints,
            hashes_only=options.payloads == "hashes",
        )
    except Exception as error:
        session.warn_unrecorded(error)
        return None
    if entry["kind"] == "live":
        live_functions[started.writer.id] = function
    return started


class _Run:
    """Ends a session, if there is one, with whatever the block gave or raised."""

    def __init__(self, function: Callable[..., Any], options: Options, args: Any, kwargs: Any) -> None:
        if stand_ins and calls.current() is None:
            function, session = stand_ins[-1](function, options, args, kwargs)
        else:
            session = start(function, options, args, kwargs)
        self.function, self.session = function, session
        self.scope: Any = session or contextlib.nullcontext()
        self.output: Any = None

    def collect(self, item: Any) -> Any:
        if self.session:
            self.output = self.output or []
            self.output.append(item)
        return item

    def __enter__(self) -> "_Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self.session:
            self.session.end(self.output, error)


def wrap(function: Callable[..., Any], options: Options) -> Callable[..., Any]:
    functions[type_name(function)] = function  # type: ignore[arg-type]
    if options.setup:
        set_ups[type_name(function)] = options.setup  # type: ignore[arg-type]

    def plain(*args: Any, **kwargs: Any) -> Any:
        with _Run(function, options, args, kwargs) as run, run.scope:
            run.output = run.function(*args, **kwargs)
        return run.output

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with _Run(function, options, args, kwargs) as run, run.scope:
            run.output = await run.function(*args, **kwargs)
        return run.output

    def generator(*args: Any, **kwargs: Any) -> Any:
        with _Run(function, options, args, kwargs) as run:
            return (yield from drive(Driven(run.function(*args, **kwargs), run.scope, run.collect)))

    @contextlib.contextmanager
    def async_source(*args: Any, **kwargs: Any) -> Iterator[Driven]:
        with _Run(function, options, args, kwargs) as run:
            yield Driven(run.function(*args, **kwargs), run.scope, run.collect)

    return same_sort(function, plain, coroutine, generator, async_delegate(async_source))


@overload
def agent(function: Callable[P, R], /) -> Callable[P, R]: ...
@overload
def agent(
    *,
    workspace: Folder | None = None,
    checkpoints: Literal["start", "steps"] = "steps",
    payloads: Literal["full", "hashes"] = "full",
    store: Folder | None = None,
    capture: Capturing | None = None,
    setup: str | None = None,
) -> Callable[[Callable[P, R]], Callable[P, R]]: ...
def agent(
    function: Any = None,
    /,
    *,
    workspace: Folder | None = None,
    checkpoints: str = "steps",
    payloads: str = "full",
    store: Folder | None = None,
    capture: Capturing | None = None,
    setup: str | None = None,
) -> Any:
    """Record each call of a function as a run. Called inside another run, it is part of that one.

    `workspace` is the folder to checkpoint, at the `"start"` only or after `"steps"` too.
    With `payloads="hashes"` only digests are kept: the run can be planned and compared, not executed.
    With `capture=rr.Capture(folder)` nothing goes to the store, and a call that fails becomes a bundle.
    `setup="module:function"` names a function or context manager that a replay runs first, such as a lifespan.
    """
    for name, value, valid in (
        ("checkpoints", checkpoints, ("start", "steps")),
        ("payloads", payloads, ("full", "hashes")),
    ):
        if value not in valid:
            raise RunopsyError(f"{name}={value!r} is not valid; use {' or '.join(map(repr, valid))}.")
    if function is not None and not callable(function):
        raise RunopsyError(f"@agent takes its options by name, as in @agent(workspace={function!r}).")
    if capture is not None and not hasattr(capture, "watch_call"):
        raise RunopsyError(f"capture= takes a Capture, as in @agent(capture=rr.Capture({capture!r})).")
    if capture is not None and (workspace is not None or payloads != "full"):
        raise RunopsyError("A capture keeps calls in full and no files; leave out workspace= and payloads=.")
    if setup is not None and not (isinstance(setup, str) and re.fullmatch(r"\w[\w.]*:\w[\w.]*", setup)):
        raise RunopsyError(f'setup= takes a name, as in setup="app:lifespan", not {setup!r}.')
    options = Options(workspace, checkpoints, payloads, store, capture, setup)
    return (lambda target: wrap(target, options)) if function is None else wrap(function, options)
