"""Calls, and the handler that each one is handed to.

Whatever an agent asks of the world is a call. A seam turns its own kind of call into a `Call`, and
`begin` hands that to the current handler, which returns a `PendingCall`. If that has an answer,
the seam gives it to the agent and performs nothing. Otherwise the seam performs the call inside
`with pending:` and reports the outcome on it.
"""

import functools
import os
import sys
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar, Unpack

from runopsy_core.store.upgrades import Sight
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree

if TYPE_CHECKING:  # A program that only decorates its tools needs none of these.
    from runopsy_adapter.wire.mcp_requests import Sessions
    from runopsy_adapter.wire.request_cache import RequestCache
    from runopsy_core.run.records import About, Alteration, Implicit, Seen
    from runopsy_core.secrets.redaction import Redactor

T = TypeVar("T")
R = TypeVar("R")


class Halt(BaseException):
    """Ends a replay. Not an `Exception`, so that retry loops and frameworks do not swallow it."""


class Call:
    __slots__ = ("about", "args", "effect", "kind", "name")

    def __init__(
        self, kind: str, name: str, args: Tree, effect: str | None = None, about: "About | None" = None
    ) -> None:
        self.kind = kind
        self.name = name
        self.args = args
        self.effect = effect
        """What the tool or the seam declares."""
        self.about = about
        """Small facts that stay readable in a hashes-only run."""


class Answer(NamedTuple):
    """What a replay gives the agent in place of performing a call."""

    tree: Tree
    failed: bool = False
    cancelled_after: float | None = None
    """Seconds that the original ran before its task was cancelled."""


class Grant(NamedTuple):
    """What a live call, and the calls inside it, may do."""

    level: Literal["read", "confined", "reentered", "allowed"]
    network: bool = False
    """Whether it may open connections itself."""
    spawn: bool = False
    """Whether the gate has judged its child process already."""
    passes_on: bool = False
    """Whether the calls inside it are allowed too. Those that are made while a request is in flight are not."""


class PendingCall:
    """One call in progress."""

    __slots__ = (
        *("_token", "abandon", "answer", "call", "grant", "handler"),
        *("index", "new_args", "parent", "seen", "duplicate_name", "within", "heard", "altered"),
    )

    def __init__(self, handler: "Handler", call: Call, parent: "PendingCall | None") -> None:
        self.handler = handler
        self.call = call
        self.parent = parent
        self.index = 0
        self.answer: Answer | None = None
        self.new_args: Tree = None
        """The arguments to perform the call with, when a change replaced them."""
        self.seen: Seen | None = None
        self.within: PendingCall | None = None
        """The tool seen on the wire that the call was made for."""
        self.heard = 0
        """For a model request: the last step whose result it is the first to carry."""
        self.grant: Grant | None = None
        """What the gate lets this call do."""
        self.duplicate_name: str | None = None
        """The name of a call that may come inside this one and is this same call."""
        self.abandon: Callable[[], None] | None = None
        """Finishes a stream that is still open when the run ends."""
        self.altered: Callable[[], dict[str, Alteration]] | None = None
        """Finds what the body has changed in the call's implicit arguments."""

    def __enter__(self) -> "PendingCall":
        self._token = _context.set(CallContext(self.handler, self, self.index))
        return self

    def __exit__(self, *exception: object) -> None:
        try:  # noqa: SIM105 - as in `at`
            _context.reset(self._token)
        except ValueError:
            pass

    def run(self, perform: Callable[[T], R], given: T) -> R:
        """`perform(given)` inside `with pending:`, which costs three times as much."""
        token = _context.set(CallContext(self.handler, self, self.index))
        try:
            return perform(given)
        finally:
            _context.reset(token)

    def learn(self, **facts: Unpack["Seen"]) -> None:
        self.seen = {**self.seen, **facts} if self.seen else facts

    def finish(self, result: Tree) -> None:
        self.handler.finish(self, "ok", result)

    def fail(self, error: BaseException) -> None:
        self.handler.fail(self, error)

    def revive(self, tree: Tree) -> Any:
        """The Python value of a recorded tree. One that cannot be rebuilt ends the replay."""
        return self.handler.revive(self, tree)


def grant_of(pending: PendingCall | None) -> Grant:
    return pending.grant if pending and pending.grant else Grant("read")


class CallContext:
    """Where in a run a task or thread stands."""

    __slots__ = ("after", "branch", "draws", "handler", "inside", "spawned")

    def __init__(self, handler: "Handler | None", inside: PendingCall | None = None, after: int = 0, branch: str = ""):
        self.handler = handler
        self.inside = inside
        self.after = after
        """The last step that began here."""
        self.branch = branch
        """Which thread or job this is, among those started since that step."""
        self.spawned = 0
        self.draws: dict[Any, Any] | None = None

    def spawn(self) -> "CallContext":
        self.spawned += 1
        return CallContext(self.handler, self.inside, self.after, f"{self.branch}/{self.spawned}")


def temporary_folder() -> str:
    return getattr(sys.modules.get("tempfile"), "tempdir", None) or "/tmp"


class AuditEvent(NamedTuple):
    kind: str
    """`write`, `database`, `connect`, `spawn` or `signal`."""
    target: str
    """A real path, an address, a command line or a process id."""
    by_client: bool | None = None
    """For a connection: whether an HTTP client made it to send its request. None where the stack does not tell."""
    temporary: str | None = None
    """The program's temporary folder, if the event is judged in another process."""

    @property
    def is_scratch(self) -> bool:
        """A file of the `tempfile` module, or of a cache."""
        temporary = os.path.realpath(self.temporary or temporary_folder())
        return self.target.startswith(f"{temporary}/tmp") or "/.cache/" in self.target


class WatchedFolder(Protocol):
    @property
    def root(self) -> str: ...


class ImplicitState(Protocol):
    @property
    def record(self) -> "Implicit": ...
    def altered(self) -> dict[str, "Alteration"]: ...


class Handler:
    """Takes a run's calls: the recorder, the replayer, a fork's line to its replayer, or a capture's buffer."""

    replaying = False
    leaves_room_for_a_job = False
    """Whether a function of `[agents] functions` that is called here is a run of its own."""
    sight = Sight()
    uses_adapters = True
    named_functions: Collection[str] = ()
    """The functions that `[tools] functions` makes steps of in this run."""
    max_body_bytes = 256 << 20
    max_rows = 100_000
    workspace: WatchedFolder | None = None
    redactor: "Redactor"
    digest_key: str | None = None
    """For the digests of implicit arguments. None where they are not kept."""
    object_reader: "Callable[[Handler, str, Mapping[str, Any]], ImplicitState] | None" = None

    def __init__(self) -> None:
        self.closed = False
        self.shadows: dict[str, Any] = {}
        """For bursts of random draws, by caller."""
        self.open_calls: dict[int, PendingCall] = {}

    @functools.cached_property
    def request_cache(self) -> "RequestCache":
        from runopsy_adapter.wire.request_cache import RequestCache

        return RequestCache()

    @functools.cached_property
    def mcp_sessions(self) -> "Sessions":
        from runopsy_adapter.wire.mcp_requests import Sessions

        return Sessions()

    def is_own_server(self, url: str) -> bool:
        """Whether a fork has started this server itself, so that it is no part of the world outside."""
        return False

    def begin(self, call: Call, context: CallContext) -> PendingCall:
        raise NotImplementedError

    def finish(self, pending: PendingCall, status: str, result: Tree) -> None:
        raise NotImplementedError

    def describe(self, request: Callable[[], Call | None], size: int) -> Call | None:
        """The call that an HTTP request is, if any. Capture leaves the work for later, and counts `size` bytes."""
        return request()

    def finish_lazily(
        self, pending: PendingCall, status: str, result: Callable[[], Tree], size: Callable[[], int]
    ) -> None:
        """`finish`, for a result that is costly to build from bytes that no longer change."""
        self.finish(pending, status, result())

    def keeps_upload(self, size: int) -> bool:
        """Whether a streamed request body of this size is kept, or is known by its digest alone."""
        return size <= (4 << 20 if self.sight.upload_digests else self.max_body_bytes)

    def implicit_arguments(self, objects: Mapping[str, Any]) -> ImplicitState | None:
        """Reads what a tool call is given beyond its recorded arguments. None where that is not kept."""
        return None

    def as_recorded(self, tree: Tree) -> Tree:
        """The tree with the recorded workspace's path, where a fork's has another."""
        return tree

    def pauses(self, pending: PendingCall) -> Iterable[float]:
        """The seconds that a task sleeps, one after another, before it takes its answer."""
        return ()

    def wait_for_turn(self, pending: PendingCall) -> None:
        """A thread waits here for a served call's turn. A task must not block its loop, so its seam awaits `pauses`."""
        asyncio = sys.modules.get("asyncio")
        if pending.answer is not None and not (asyncio and asyncio._get_running_loop()):
            for seconds in self.pauses(pending):
                time.sleep(seconds)

    def admit(self, size: int) -> bool:
        """Whether a seam may hold this many more bytes for us."""
        return True

    def fail(self, pending: PendingCall, error: BaseException) -> None:
        if type(error).__name__ == "CancelledError":
            pending.learn(cancelled=True)
        elif not isinstance(error, Exception | SystemExit):
            return self.failed(pending, None)
        return self.failed(pending, encode(error))

    def failed(self, pending: PendingCall, error: Tree) -> None:
        """With no `error` the call was interrupted, and stays in doubt."""
        if error is None:
            self.open_calls.pop(pending.index, None)
        else:
            self.finish(pending, "error", error)

    def revive(self, pending: PendingCall, tree: Tree) -> Any:
        raise NotImplementedError("a recording has no answers")

    def disown(self, pending: PendingCall, field: str, reason: str) -> None:
        """End a replay: a call that was served has turned out to differ from the recorded one."""
        raise NotImplementedError("a recording has no answers")

    def ask_owner(self, service: str, request: object) -> Any:
        """In a fork: have the `runopsy` process do what the isolation keeps this one from doing."""
        raise NotImplementedError("a recording has no owner")

    def value(self, caller: str, context: CallContext, read: Callable[[], Any]) -> Any:
        """A clock, random or uuid read. Recorded, but not a step."""
        value = read()
        self.write_value(caller, context, value)
        return value

    def write_value(self, caller: str, context: CallContext, value: Any) -> None:
        self.keep_value(caller, context, encode(value))

    def keep_value(self, caller: str, context: CallContext, tree: Tree) -> None:
        raise NotImplementedError

    def observe(self, event: AuditEvent, context: CallContext) -> None:
        """Something that no seam turned into a call: a file write, a connection, a child process."""
        pending = context.inside
        if event.kind == "connect":
            return self._observe_traffic(event, pending)
        inside = event.kind != "signal" and self.touches_workspace(event, pending)
        if event.kind == "write" and pending and not inside and not event.is_scratch:
            pending.learn(wrote_outside=event.target)
        elif event.kind == "spawn" and pending:
            pending.learn(spawned=True)
        elif event.kind == "spawn":
            self.gap(f"the child process `{event.target.split(' ')[0]}` ran outside any tool, unrecorded")
        return None

    def touches_workspace(self, event: AuditEvent, pending: PendingCall | None) -> bool:
        return False

    def _observe_traffic(self, event: AuditEvent, pending: PendingCall | None) -> None:
        address, kind = event.target, pending and pending.call.kind
        if pending and kind in ("http", "model") and event.by_client and _is_detour(address, pending):
            pending.learn(via=address)
        if kind in ("sql", "redis") or (kind in ("http", "model") and event.by_client is not False):
            return
        if pending:
            pending.learn(connected=address)
        self.gap(f"traffic to {address} passed no seam, and was not recorded", pending.index if pending else None)

    def gap(self, why: str, step: int | None = None, cause: str | None = None) -> None:
        """Note something missing from the recording, once."""
        raise NotImplementedError

    def tag(self, tags: dict[str, str], *, inferred: bool = False) -> None:
        """Label the run. A tag that was `inferred` from a framework replaces none. A capture keeps no tags."""

    def fault(self, error: Exception) -> None:
        """Our own failure must not become the agent's."""
        raise NotImplementedError

    def abandon_streams(self) -> None:
        for pending in list(self.open_calls.values()):
            if pending.abandon:
                pending.abandon()


def _is_detour(address: str, pending: PendingCall) -> bool:
    """Whether a client reaches its server through a proxy or a unix socket."""
    from runopsy_adapter.wire.http import destination

    # Capture describes a request only later.
    url = pending.call.args.get("url") if isinstance(pending.call.args, dict) else None
    return bool(url) and address.rpartition(":")[2] != destination(str(url)).rpartition(":")[2]


_context: ContextVar[CallContext | None] = ContextVar("runopsy_context", default=None)
UNRECORDED = CallContext(None)
NOWHERE = CallContext(None)
"""Outside any run of its own, and passing nothing on to the threads that it starts."""
_whole_process: CallContext | None = None
_agent_runs: list["Handler"] = []


def current(*, adopt: bool = False) -> CallContext | None:
    """The context in the run that this code belongs to, if any.

    With `adopt`, a thread older than the run joins it, provided that only one run is being recorded.
    """
    context = _context.get()
    if context is not None:
        if context is UNRECORDED:
            return None
        if context.handler is not None and not context.handler.closed:
            return context
    if adopt and _whole_process is None and len(runs := _agent_runs[:]) == 1:
        return CallContext(runs[0])
    return _whole_process


def begin(context: CallContext, call: Call) -> PendingCall:
    """Hand a call to the handler. In a replay this raises `Halt` if the call is held or diverges."""
    handler = context.handler
    assert handler is not None
    pending = handler.begin(call, context)
    _context.set(CallContext(handler, context.inside, pending.index))
    return pending


def go_on_from(context: CallContext) -> None:
    """Take up the place that another thread reached, making calls on this one's behalf."""
    _context.set(context)


class at:
    """Run a block at a context; None is outside any run of its own."""

    __slots__ = ("_token", "context")

    def __init__(self, context: CallContext | None) -> None:
        self.context = context

    def __enter__(self) -> None:
        self._token = _context.set(self.context)

    def __exit__(self, *exception: object) -> None:
        # A coroutine that is thrown away unfinished is closed in some other context.
        try:  # noqa: SIM105
            _context.reset(self._token)
        except ValueError:
            pass


class Scope(at):
    """Calls made inside `with scope:` go to its handler. Entered again, it goes on from where it was left."""

    def __init__(self, handler: "Handler") -> None:
        self.context = CallContext(handler)

    def __exit__(self, *exception: object) -> None:
        self.context = current()
        super().__exit__()


def unrecorded() -> at:
    """For our own work, which is neither recorded nor gated."""
    return at(UNRECORDED)


def inherited() -> CallContext | None:
    """The context for a thread or job that starts here."""
    context = _context.get() or _whole_process
    if context is None or context is NOWHERE:
        return None
    return context if context is UNRECORDED else context.spawn()


def handle_whole_process(handler: "Handler") -> None:
    global _whole_process
    _whole_process = CallContext(handler)


def offer_adoption(handler: "Handler") -> Callable[[], None]:
    """Let `current(adopt=True)` find this run, until the returned function is called."""
    _agent_runs.append(handler)
    return lambda: _agent_runs.remove(handler)
