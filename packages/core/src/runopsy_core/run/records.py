"""The records that a journal holds, by their keys. They are plain dicts at run time, so they cost nothing."""

import sys
from typing import Any, Literal, NotRequired

from runopsy_core.errors import RunopsyError
from runopsy_core.values.trees import Tree

if sys.version_info >= (3, 12):
    from typing import TypedDict
else:  # Pydantic takes no earlier one of Python's own.
    from typing_extensions import TypedDict


Event = dict[str, Any]
"""One line of a journal."""


class Rebuilt(TypedDict):
    """The coding agent of an imported session, and the commit from which its files are rebuilt."""

    agent: str
    workspace: str
    commit: str
    branch: str | None


class CommandEntry(TypedDict):
    """How to start a recorded command again."""

    kind: Literal["command"]
    argv: list[Tree]
    cwd: str
    alone: NotRequired[bool]
    """Whether all that it does happens inside one Python process."""
    follows: NotRequired[bool]
    """Whether a coding agent is also given the prompts that came after the fork step."""
    rebuilt: NotRequired[Rebuilt]
    python: NotRequired[str]
    turns: NotRequired[list["LaterTurn"]]
    """The `args` of each are its command's words."""
    request: NotRequired[dict[str, Tree]]
    """For one request to a server behind the gateway. The run's output is the response's body."""
    port: NotRequired[int]
    """Where the server took that request."""


class LaterTurn(TypedDict):
    """A later run of the same thread, which a fork goes on through."""

    run: str
    args: list[Tree]
    kwargs: dict[str, Tree]
    after: Tree
    """The recorded output of the turn before it."""
    key: NotRequired[str | None]
    """That of its implicit arguments, with which the fork's calls in this turn must be digested to be compared."""


class FailedIn(TypedDict):
    """A function that a request's exception passed through. A line is known by a checksum of its text."""

    function: str
    line: int
    lines: list[int]


class Served(TypedDict):
    """How a replay comes by the application that took a recorded request."""

    is_importable: bool
    program: NotRequired[list[str]]
    """`module` or `script`, and its name: the program that starts the server."""
    variables: NotRequired[dict[str, str]]


class FunctionEntry(TypedDict):
    """How to call a recorded function again. No import can reach a `live` one."""

    kind: Literal["function", "live"]
    target: str
    file: str | None
    args: list[Tree]
    kwargs: dict[str, Tree]
    cwd: str
    parameters: NotRequired[list[str]]
    """The names of `args`."""
    package: NotRequired[str | None]
    argv: NotRequired[list[Tree]]
    path: NotRequired[list[str]]
    python: NotRequired[str]
    protocol: NotRequired[Literal["asgi", "wsgi", "function"]]
    """For a captured call. Unless it is `function`, the target is an application and `kwargs` is the request."""
    factory: NotRequired[bool]
    served: NotRequired[Served]
    """For a request that `record` took. Its output is the response's body, whatever the status."""
    job: NotRequired[Literal["plain", "bound"]]
    """For a function that the settings name. A `bound` one takes its queue's task before `args`."""
    codes: NotRequired[list[Any]]
    """The response statuses that count as a failure."""
    failed_in: NotRequired[list[FailedIn]]
    """For a captured request: the function that failed, then its callers."""
    agent: NotRequired[str]
    """For a continued import: the agent, as the user named it."""
    turns: NotRequired[list[LaterTurn]]
    handed: NotRequired[int]
    """The last step that the conversation given to that agent stands for."""
    code: NotRequired[dict[str, str | None]]


Entry = CommandEntry | FunctionEntry


def called_function(entry: Entry | None) -> FunctionEntry | None:
    return entry if entry and entry["kind"] != "command" else None


def rebuilt_from(entry: Entry | None) -> Rebuilt | None:
    return entry.get("rebuilt") if entry and entry["kind"] == "command" else None


def later_runs(entry: Entry | None) -> list[str]:
    """The later turns of its thread that a fork goes on through."""
    return [turn["run"] for turn in entry.get("turns", ())] if entry else []


def entry_paths(entry: Entry | None) -> list[str]:
    """The folders and the file that an entry names."""
    if function := called_function(entry):
        return [function["cwd"], *filter(None, [function["file"]]), *function.get("path", ())]
    return [entry["cwd"]] if entry else []


def protocol_of(entry: Entry | None) -> str | None:
    called = called_function(entry)
    return called.get("protocol") if called else None


StopStatus = Literal["held", "diverged", "interrupted"]
HoldCause = Literal["effect", "offline", "ceiling", "escape"]
"""`offline` is only for a call that would have run if the replay had the network. `escape` passed no seam."""
Cause = HoldCause | Literal["call", "ending", "unusable", "timeout", "fault"]


class Divergence(TypedDict):
    """Where a replay left its recording. Without a step, that was at its start or its end."""

    step: int | None
    name: str
    field: str | None
    reason: str


class Stop(Divergence):
    """Why a replay was ended. The first release wrote no `cause`, and no `field` for a hold."""

    status: StopStatus
    cause: Cause


def stop(
    status: StopStatus, cause: Cause, name: str, reason: str, step: int | None = None, field: str | None = None
) -> Stop:
    return Stop(status=status, cause=cause, step=step, name=name, field=field, reason=reason)


def fault_stop(error: Exception) -> Stop:
    unforeseen = f"runopsy could not go on safely ({type(error).__name__}: {error})"
    return stop("interrupted", "fault", "runopsy", str(error) if isinstance(error, RunopsyError) else unforeseen)


class Uncompared(TypedDict):
    """Something of which a verdict says nothing."""

    step: int | None
    what: str


class HeldCall(TypedDict):
    step: int | None
    name: str
    reason: str


class Confound(TypedDict):
    """Something beside the change in which a fork differs from its parent."""

    code: Literal["later_world"]
    step: int
    message: str


class NearestCall(TypedDict):
    run: str
    step: int
    difference: str | None


class Implicit(TypedDict):
    """A call's implicit arguments: the digest of each part, and the key that they were made with."""

    key: str
    parts: dict[str, str]


Alteration = Literal["incidental", "state"]
"""What a tool's body did to an attribute. Counting a call and opening a client are `incidental`."""


class About(TypedDict, total=False):
    """What was known of a call before it was made."""

    why: str
    """The reason for the effect that the seam declared."""
    shape: str
    """The wire format of a model call."""
    endpoint: str
    """Where a model call or an MCP request went, as a rule names it."""
    doubtful: bool
    """It has the form of a model call, but its address may be anything's."""
    asked_model: str
    """The model that the program named, where a change replaced it."""
    edited: bool
    """A change replaced the messages of this model call."""
    address: str
    """The host and port, or the socket, of a Redis command's server."""
    shell: str
    """The parameter that holds a shell command."""
    server: str
    remote: str
    """How the tool's MCP server is reached."""
    annotations: dict[str, bool | str]
    call_id: str
    """Only for a tool that was seen on the wire: the id that the model gave the call, or "" for none."""
    place: int
    """Which of its reply's calls that was."""
    attached: bool
    """A function that has no decorator, and is a tool by the settings or by an adapter."""
    scope: bool
    """The step only groups others, as a hand-off does."""
    asks_a_person: bool
    """It is a call of `input`, and no tool that a model asked for."""
    at_import: bool
    of_a_child: bool
    """A child process of a Python fork sent it. The recording holds no such request."""
    secrets: list[str]
    """The placeholders of the secrets that a request carries."""
    mcp_tool: str
    """The tool that an MCP request over plain HTTP calls."""
    own_server: bool
    """The fork itself had started the server that the request went to."""
    later_world: str
    """Why a read's answer is not from the fork's own point in time."""
    placeholder: str
    """Where a replay's request holds a placeholder in place of a secret."""
    given: bool
    """Its result was a stub's."""
    implicit: Implicit
    dialect: str
    database: str
    setting: str
    """A statement that changed how the connection resolves names."""


class SecretDigest(TypedDict):
    """What stands for a redacted value when two runs are compared."""

    field: str
    digest: str
    store: str
    """Tells apart the keys of different stores."""


class Seen(TypedDict, total=False):
    """What was learned while a call was made."""

    tokens: list[int]
    """Input, then output."""
    asks: list[str]
    """The tools that a model's reply asked for."""
    unlike_a_model: bool
    """It was taken for a model call, and what answered was no model."""
    heard_by: int
    """For a tool seen on the wire: the model step that was first sent its result."""
    heard_at: list[int | None]
    """The item and block of that request which hold the result."""
    served_by: str
    """The function that ran for it, as `module:qualname`."""
    body_differed: bool
    """In a replay its body gave another result, and the model was given the recorded one."""
    body_gave: str
    """In a verification: that other result, as text."""
    wrote: str
    wrote_outside: str
    may_have_written: bool
    altered: dict[str, Alteration]
    """The attributes of `self`, or of an object among its arguments, that it changed."""
    spawned: bool
    background: bool
    """A child process that ran beside the program, as a server does."""
    connected: str
    via: str
    """The proxy or unix socket that a request went through."""
    cancelled: bool
    refused: bool
    redacted: bool
    digests: list[SecretDigest]
    given: bool
    """Its result was a change's."""
    held: str
    held_for: HoldCause
    nearest: NearestCall
    duplicate_of: tuple[str, int]
    """For a held call: the run and step that made the same call."""


class Marks(TypedDict, total=False):
    """What a replay adds to a step's `call` event. The keys are the aliases in `model.Step`."""

    src: str
    x: int
    o: tuple[str, int]
    asked: Any


class Facts(About, Seen):
    """All that is known of a step."""
