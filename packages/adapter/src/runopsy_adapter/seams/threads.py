"""Carries the run into threads and pool jobs, which do not inherit context variables."""

import functools
import threading
from collections.abc import Callable
from typing import Any

import wrapt

from runopsy_adapter import calls


def install() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def start_in_run(thread: threading.Thread) -> None:
        if context := calls.inherited():
            thread.run = functools.partial(_run_thread, context, thread, thread.run)  # type: ignore[method-assign]
        start(thread)

    threading.Thread.start = start_in_run  # type: ignore[assignment]
    wrapt.register_post_import_hook(_patch_executor, "concurrent.futures.thread")


def _run_thread(context: calls.CallContext, thread: threading.Thread, run: Callable[[], None]) -> None:
    # Left in place, this would tie the thread to itself, and it would outlive its last use.
    vars(thread).pop("run", None)
    _run_at(context, run)


def _run_at(context: calls.CallContext | None, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with calls.at(context):
        return function(*args, **kwargs)


def _patch_executor(module: Any) -> None:
    submit = module.ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_in_run(executor: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        config = functools.partial(_run_at, calls.inherited(), function)
        # A worker that this starts belongs to no run; each job brings its own context.
        with calls.at(calls.NOWHERE):
            return submit(executor, config, *args, **kwargs)

    module.ThreadPoolExecutor.submit = submit_in_run
