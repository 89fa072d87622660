"""Which call a new child process is, if it is one.

A child is a step if its output can stand for it. One that the program talks with, or that works on files which no
checkpoint holds, is not: it is a gap in a recording, and a fork starts it again under the guard.
"""

import os
import re
import shlex
import stat
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any, NamedTuple, NotRequired, TypedDict

from runopsy_adapter import usercode
from runopsy_adapter.calls import Call, Handler
from runopsy_adapter.seams import audit
from runopsy_adapter.seams.processes.results import stream_tree
from runopsy_core.run.records import About
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import Tree

_PLUMBING = ("subprocess", "asyncio", "anyio", "trio")
_OUR_WRAPPERS = (str(__package__), "runopsy_adapter.recording.workers")
"""These start a child on their caller's behalf."""
_SET_BY_A_FORK = re.compile(r"RUNOPSY_\w+|PYTHON(UNBUFFERED|DONTWRITEBYTECODE)|TMPDIR|PWD|XDG_CACHE_HOME")
_LEAVES_A_JOB = re.compile(r"(?<![&|>])&[ \t]*($|\n|sleep\b|echo\b|disown\b)")
_FULL_SCREEN = re.compile(r"n?vim?|nano|pico|emacs|micro|hx|(sensible-)?(editor|pager)|less|more|man|h?top|tmux|fzf")
_MOST_INPUT_BYTES = 4 << 20


class ProcessArgs(TypedDict):
    command: Tree
    """As a shell would be given it."""
    cwd: Tree
    env: NotRequired[Tree]
    """The variables in which its environment differs from the one that the program was started with."""
    input: NotRequired[Tree]


class Starter(NamedTuple):
    """The function that starts a child. What it will do with the child shows in the names that it uses."""

    is_ours: bool
    is_run: bool
    """Whether it goes through `subprocess.run`, which knows the input from the start."""
    given_input: Any
    communicates: bool
    """Whether it gives all the input at once, and then only waits."""


def find_starter() -> Starter:
    frame = sys._getframe(1)
    is_run, given_input = False, None
    while frame.f_back and _is_plumbing(_module_of(frame)):
        if (_module_of(frame), frame.f_code.co_name) == ("subprocess", "run"):
            is_run, given_input = True, frame.f_locals["input"]
        frame = frame.f_back
    names = frame.f_code.co_names
    communicates = is_run or ("communicate" in names and "stdin" not in names)
    return Starter(_module_of(frame).partition(".")[0] in usercode.OWN_PACKAGES, is_run, given_input, communicates)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_plumbing(module: str) -> bool:
    return module.partition(".")[0] in _PLUMBING or module.startswith(_OUR_WRAPPERS)


def describe_launch(handler: Handler, launch: Mapping[str, Any], starter: Starter) -> Call | None:
    """`launch` holds the arguments of `Popen._execute_child`."""
    command, cwd = _command_line(launch), os.path.abspath(os.fsdecode(launch["cwd"] or "."))
    name = _program_name(command)
    if starter.is_ours or launch["pass_fds"] or audit.is_machine_query(command) or _FULL_SCREEN.fullmatch(name):
        return None
    if _LEAVES_A_JOB.search(command) or _names_a_temporary_file(handler, f"{command} {cwd}"):
        return None
    args = ProcessArgs(command=encode(command), cwd=encode(cwd))
    if variables := _own_variables(handler, launch["env"]):
        args["env"] = encode(variables)
    if launch["p2cwrite"] != -1:
        if not starter.communicates:
            return None
        if starter.given_input:
            args["input"] = stream_tree(starter.given_input)
    elif launch["p2cread"] > 0:
        if (content := _file_input(launch["p2cread"])) is None:
            return None
        if content:
            args["input"] = stream_tree(content)
    return Call("process", handler.redactor.text(name), args, None, About(shell="command"))


def _command_line(launch: Mapping[str, Any]) -> str:
    given = launch["args"]
    words = [os.fsdecode(given)] if isinstance(given, str | bytes | os.PathLike) else list(map(os.fsdecode, given))
    program = launch["executable"] and os.fsdecode(launch["executable"])
    if not launch["shell"]:
        return shlex.join([program or words[0], *words[1:]])
    is_usual_shell = not program or os.path.basename(program) in ("sh", "bash")
    return words[0] if len(words) == 1 and is_usual_shell else shlex.join([program or "sh", "-c", *words])


def _program_name(command: str) -> str:
    words = (word.strip("'\"();") for word in command.split(None, 8))
    name = os.path.basename(next((word for word in words if word and "=" not in word), "sh"))
    return name[:60].encode(errors="replace").decode() or "sh"


def _names_a_temporary_file(handler: Handler, text: str) -> bool:
    """Its name differs each time, and what a child writes there is in no checkpoint."""
    workspace = handler.workspace.root if handler.workspace else ""
    names = (os.path.basename(path) for path in list(audit.temporary_paths) if not workspace.startswith(path))
    return any(name in text for name in names)


def _own_variables(handler: Handler, environment: Mapping[Any, Any] | None) -> dict[str, str]:
    own = {*audit.own_variables.get(handler, ())} if handler.sight.own_variables else set()
    if environment is None:
        environment = {name: os.environ[name] for name in own if name in os.environ}
    given = sorted((os.fsdecode(name), os.fsdecode(value)) for name, value in environment.items())
    return {
        name: value
        for name, value in given
        if not _SET_BY_A_FORK.fullmatch(name)
        and (os.environ.get(name) != value or (name in own and not _is_of_the_machine(handler, name, value)))
    }


def _is_of_the_machine(handler: Handler, name: str, value: str) -> bool:
    return name.endswith("PATH") or _names_a_temporary_file(handler, value)


def _file_input(descriptor: int) -> bytes | None:
    """What a child will read from this descriptor; None if that cannot be known beforehand."""
    found = os.fstat(descriptor)
    if os.path.samestat(found, os.stat(os.devnull)):
        return b""
    if not stat.S_ISREG(found.st_mode) or found.st_size > _MOST_INPUT_BYTES:
        return None
    return os.pread(descriptor, found.st_size, os.lseek(descriptor, 0, os.SEEK_CUR))
