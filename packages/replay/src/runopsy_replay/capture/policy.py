"""`Capture`: where failures go, which ones, and how much memory the waiting may take."""

import inspect
import logging
import os
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import orjson

from runopsy_adapter import calls, usercode
from runopsy_adapter.frameworks.sources import todays_sources
from runopsy_adapter.recording import hooks
from runopsy_adapter.recording.agents import function_entry
from runopsy_adapter.recording.servers import sign_in
from runopsy_adapter.recording.servers.buffer import Budget, Buffer, compact_json
from runopsy_adapter.recording.servers.targets import calling_place
from runopsy_adapter.seams.values import rebind_user_imports
from runopsy_core.errors import RunopsyError
from runopsy_core.run.records import FunctionEntry
from runopsy_core.settings import load_settings
from runopsy_core.values.encoding import encode
from runopsy_replay.capture import caught, reach
from runopsy_replay.capture.failures import StatusCode, failure_of_result

log = logging.getLogger("runopsy.capture")
MakeEntry = Callable[[], FunctionEntry]
MAX_SIGNATURES = 1000
"""Per interval. Messages that never repeat must not fill the disk."""


class Capture:
    """Keeps the calls of each request in memory, and writes a `.repro` bundle to `to` when one fails.

    `to` is a folder or an fsspec URL. `codes` are HTTP statuses, or error codes in a JSON result, that count
    as failures too. While `off_file` exists (`OFF` in the folder, by default) nothing is captured.
    `settings` names the environment variables that a repro needs, and `flags` gives feature flags.
    `packing` takes `recipients`, `key`, `expires`, `personal_fields`, `keep` and the like, as for `runopsy pack`.
    """

    def __init__(
        self,
        to: str | os.PathLike[str],
        *,
        codes: Collection[StatusCode] = (),
        max_request_bytes: int = 4 << 20,
        max_process_bytes: int = 64 << 20,
        interval: float = 3600,
        off_file: str | os.PathLike[str] | None = None,
        settings: Sequence[str] = (),
        flags: Mapping[str, Any] | Callable[[], Mapping[str, Any]] | None = None,
        **packing: Any,
    ) -> None:
        if min(max_request_bytes, max_process_bytes) <= 0 or interval < 0:
            raise RunopsyError("A capture's byte caps must be above 0, and its interval at least 0 seconds.")
        self.to = os.fspath(to) if "://" in os.fspath(to) else os.path.abspath(to)
        self.codes = frozenset([codes] if isinstance(codes, int | str) else codes)
        self.enabled = True
        self.budget = Budget(max_process_bytes)
        self.max_request_bytes, self.interval = max_request_bytes, interval
        self.off_file = os.path.abspath(off_file or ("runopsy-capture.off" if "://" in self.to else f"{self.to}/OFF"))
        self.made_in = calling_place()
        self._settings = ["DJANGO_SETTINGS_MODULE", *([settings] if isinstance(settings, str) else settings)]
        self._flags = flags
        self._next_allowed: dict[str, float] = {}
        self._on_until = 0.0
        self._lock = threading.Lock()
        if "RUNOPSY_FORK" in os.environ:
            self.enabled = False
            return
        # Now, so that no request pays for an import, and a wrong option stops the start and not a capture.
        from runopsy_adapter.seams.sql.statements import classify_statement
        from runopsy_replay.bundles.packing import pack_run
        from runopsy_replay.capture.outbox import Outbox

        known = inspect.signature(pack_run).parameters.keys() - {"run", "fixtures", "gaps", "flags", "settings"}
        if strange := sorted(packing.keys() - known):
            raise RunopsyError(f"Capture has no option {strange[0]!r}; see docs/capture.md for those it has.")
        self._outbox = Outbox(self.to, packing, interval)
        for dialect in ("postgres", "sqlite"):
            classify_statement("", dialect)
        self.tool_sources = todays_sources(load_settings(os.getcwd()))
        hooks.install()
        caught.install()
        sign_in.install()

    def watch(self) -> "Watch | None":
        """Begin to buffer one request, unless capture is off or this is part of a run already."""
        try:
            if self.enabled and calls.current() is None and (time.monotonic() < self._on_until or self._is_on()):
                rebind_user_imports()
                return Watch(self)
        except Exception as error:
            log.warning("Capture could not begin: %r", error)
        return None

    def _is_on(self) -> bool:
        """Asked once a second while capture is on, and again before any failure is kept."""
        on = not os.access(self.off_file, os.F_OK)
        self._on_until = time.monotonic() + 1 if on else 0.0
        return on

    def watch_call(self, function: Callable[..., Any], args: Any, kwargs: Any) -> "CallWatch | None":
        if function.__module__ != "__main__":
            usercode.agent_packages.add(function.__module__.partition(".")[0])
        return None if (watch := self.watch()) is None else CallWatch(watch, function, args, kwargs)

    def flush(self, timeout: float | None = None) -> list[str]:
        """Wait for bundles that are being written. Returns the latest ones that this process wrote."""
        return self._outbox.flush(timeout) if hasattr(self, "_outbox") else []

    def keep(self, buffer: Buffer, error: BaseException, title: str, entry: MakeEntry) -> bool:
        """Hand a failure to the writing thread, unless its like was kept within the interval."""
        from runopsy_replay.bundles.signature import signature_id, signature_of
        from runopsy_replay.capture.outbox import Failure

        if not self._is_on():
            return False
        tree = reach.located(usercode.encode_failure(error), error)
        signature, now = signature_id(signature_of("failed", tree)), time.monotonic()
        with self._lock:
            if now < self._next_allowed.get(signature, 0):
                return False
            self._next_allowed = {key: when for key, when in self._next_allowed.items() if when > now}
            if len(self._next_allowed) >= MAX_SIGNATURES:
                return False
            self._next_allowed[signature] = now + self.interval
        variables = {
            "flags": dict((self._flags() if callable(self._flags) else self._flags) or {}),
            "settings": {name: os.environ[name] for name in self._settings if name in os.environ},
        }

        def lost() -> None:
            self._next_allowed[signature] = time.monotonic() + min(self.interval, 60)

        # Not left to the thread: a script that ends with this failure loses its `__file__` at once.
        self._outbox.put(Failure(buffer, tree, title, entry(), usercode.source_files(), variables, lost))
        return True


class Watch(calls.Scope):
    """One request. Calls made inside `with watch:` are its steps, and nothing here ever raises."""

    def __init__(self, capture: Capture) -> None:
        self.capture = capture
        self.buffer = Buffer(capture.budget, capture.max_request_bytes)
        capture.tool_sources.use_for(self.buffer)
        super().__init__(self.buffer)

    def finish(self, failure: Callable[[], BaseException | None], title: str, entry: MakeEntry) -> None:
        """Only the first call counts."""
        if self.buffer.closed:
            return
        kept = False
        try:
            self.buffer.abandon_streams()
            self.buffer.closed = True
            if isinstance(error := failure(), Exception):
                kept = self.capture.keep(self.buffer, error, title, entry)
        except Exception as fault:
            log.warning("A failure was not captured: %r", fault)
        finally:
            self.buffer.closed = True
            caught.take(self.buffer)  # Its frames hold this very request.
            if not kept:
                self.buffer.release()


class CallWatch:
    """One call of an `@agent` function."""

    def __init__(self, watch: Watch, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._watch, self._function = watch, function
        # Encoded now, since the function may change them.
        given = compact_json({"args": list(map(encode, args)), "kwargs": {k: encode(v) for k, v in kwargs.items()}})
        self._given = given if watch.buffer.admit(len(given)) else b"{}"

    def __enter__(self) -> None:
        self._watch.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self._watch.__exit__()

    def end(self, output: Any = None, error: BaseException | None = None) -> None:
        function, codes = self._function, self._watch.capture.codes
        listed: Any = {"protocol": "function", "codes": sorted(codes, key=str)} if error is None else {}
        self._watch.finish(
            lambda: error or failure_of_result(function.__name__, output, codes),
            function.__qualname__,
            lambda: function_entry(function, (), {}) | orjson.loads(self._given) | listed,
        )
