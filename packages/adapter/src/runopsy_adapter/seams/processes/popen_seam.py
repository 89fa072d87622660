"""`subprocess.Popen`, and so `run`, `os.popen` and asyncio's subprocesses; and `os.system`, by way of it."""

import contextlib
import functools
import inspect
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import PendingCall
from runopsy_adapter.seams.coverage import covered
from runopsy_adapter.seams.processes.launch import describe_launch, find_starter
from runopsy_adapter.seams.processes.live_child import LiveChild
from runopsy_adapter.seams.processes.results import ProcessResult, as_process_result, stream_tree
from runopsy_adapter.tools import await_cancellation
from runopsy_core.run.identity import first_difference
from runopsy_core.values.trees import Tree, tag_of

_STEP = "_runopsy_step"


def _ending(result: ProcessResult) -> str:
    code = int(result["exit_code"] or 0)
    leave = f"exit {code}" if code >= 0 else f"ulimit -c 0; kill -{-code} $$"
    if "stopped_after" not in result:
        return leave
    # The program is about to lose patience again. The sleep must not keep its pipes open after that.
    trap = f"trap '{leave}' TERM INT HUP; " if code >= 0 else ""
    return f"{trap}command -p sleep {2 * float(result['stopped_after']) + 2:.0f} >&- 2>&- <&- & wait; {leave}"


def start_stand_in(
    pending: PendingCall, result: ProcessResult, popen: Any, execute: Callable[..., None], launch: dict[str, Any]
) -> None:
    outputs = [pending.revive(result["stdout"]), pending.revive(result["stderr"])]
    with calls.unrecorded(), contextlib.ExitStack() as files:
        descriptors = []
        for output in outputs:
            file = files.enter_context(tempfile.TemporaryFile())
            file.write(output.encode(errors="surrogateescape") if isinstance(output, str) else output)
            file.seek(0)
            descriptors.append(file.fileno())
        script = "command -p cat /dev/fd/{}; command -p cat /dev/fd/{} >&2; ".format(*descriptors) + _ending(result)
        ours = {"args": [script], "shell": True, "executable": None, "cwd": None, "env": {}}
        execute(popen, **{**launch, **ours, "close_fds": True, "pass_fds": descriptors})


@dataclass
class _Step:
    pending: PendingCall
    live: LiveChild | None = None
    awaits_input: bool = False
    """Whether its input comes only after its start, and so was no part of the call."""
    recorded_input: Tree = None


def _start(popen: Any, execute: Callable[..., None], launch: dict[str, Any]) -> None:
    context = covered()
    if context is None or context.handler is None or os.getpid() != getattr(context.handler, "process", os.getpid()):
        return execute(popen, **launch)
    starter = find_starter()
    try:
        if not isinstance(launch["args"], str | bytes | os.PathLike):
            launch["args"] = list(launch["args"])
        call = describe_launch(context.handler, launch, starter)
    except (TypeError, ValueError, IndexError, OSError):
        call = None  # The launch has bad arguments, and is about to say so itself.
    if call is None:
        return execute(popen, **launch)
    for descriptor in {launch["c2pwrite"], launch["errwrite"]} if context.inside is None else ():
        if descriptor > 2:
            sys.audit("runopsy.write", descriptor)  # The stand-in writes there again, so no checkpoint may as well.
    pending = calls.begin(context, call)
    step = _Step(pending, awaits_input=launch["p2cwrite"] != -1 and not starter.is_run)
    if pending.answer is None:
        if pending.new_args and "command" in pending.new_args:
            launch |= {"args": [pending.revive(pending.new_args)["command"]], "shell": True, "executable": None}
        step.live = LiveChild(pending, is_awaited=starter.communicates, awaits_input=step.awaits_input)
        vars(popen)[_STEP] = step
        return step.live.start(popen, execute, launch)
    if tag_of(pending.answer.tree) in ("error", "missing"):
        raise pending.revive(pending.answer.tree)
    result = as_process_result(pending.answer.tree)
    if result.get("background"):
        return execute(popen, **launch)
    step.recorded_input = result.get("input")
    vars(popen)[_STEP] = step
    return start_stand_in(pending, result, popen, execute, launch)


def _give_input(popen: Any, given: Any) -> None:
    step = vars(popen).get(_STEP)
    if step is None or not step.awaits_input:
        return
    step.awaits_input, tree = False, stream_tree(given or "")
    handler = step.pending.handler

    def redacted(given: Tree) -> Tree:
        """Only its command says whether an input is a secret."""
        return handler.redactor.in_object({"command": step.pending.call.args["command"], "input": given})["input"]

    if step.live:
        step.live.later_input = redacted(tree)
    elif step.recorded_input is not None:
        then, now = (redacted(handler.as_recorded(it)) for it in (step.recorded_input, tree))
        if difference := first_difference({"input": then}, {"input": handler.redactor.tree(now)}):
            handler.disown(step.pending, difference.field, str(difference))


def _live(popen: Any) -> LiveChild | None:
    step = vars(popen).get(_STEP) if popen is not None else None
    return step.live if step else None


def patch(module: Any) -> None:
    """`module` is `subprocess` or, once that is imported, `asyncio.subprocess`."""
    if module is subprocess:
        _patch_popen(module.Popen)
        _patch_system()
    else:
        _patch_asyncio(module)


def _patch_popen(popen_class: Any) -> None:
    execute, handle_exit = popen_class._execute_child, popen_class._handle_exitstatus
    communicate, send_signal = popen_class.communicate, popen_class.send_signal
    names = list(inspect.signature(execute).parameters)[1:]

    @functools.wraps(execute)
    def execute_in_run(popen: Any, *args: Any, **kwargs: Any) -> None:
        _start(popen, execute, dict(zip(names, args, strict=False)) | kwargs)

    @functools.wraps(handle_exit)
    def handle_exit_in_run(popen: Any, *args: Any, **kwargs: Any) -> None:
        handle_exit(popen, *args, **kwargs)
        # Not by our globals: this may be called while the interpreter takes them apart.
        if (step := vars(popen).get("_runopsy_step")) and step.live and popen._child_created:
            step.live.ended(popen.returncode)

    @functools.wraps(communicate)
    def communicate_in_run(popen: Any, input: Any = None, timeout: float | None = None) -> Any:
        _give_input(popen, input)
        return communicate(popen, input, timeout)

    @functools.wraps(send_signal)
    def send_signal_in_run(popen: Any, sig: int) -> None:
        if (child := _live(popen)) and popen.poll() is None:
            child.signalled()
        send_signal(popen, sig)

    popen_class._execute_child, popen_class._handle_exitstatus = execute_in_run, handle_exit_in_run
    popen_class.communicate, popen_class.send_signal = communicate_in_run, send_signal_in_run


def _patch_system() -> None:
    system = os.system

    @functools.wraps(system)
    def system_in_run(command: Any) -> int:
        if covered() is None:
            return system(command)
        child = subprocess.Popen(os.fspath(command), shell=True, close_fds=False)
        while child.returncode is None:
            try:
                child.wait()
            except KeyboardInterrupt:
                continue  # As with the real one, Ctrl-C is for the child alone.
        return child.returncode << 8 if child.returncode >= 0 else -child.returncode

    vars(os).update(system=system_in_run)


def _patch_asyncio(module: Any) -> None:
    from asyncio.base_subprocess import BaseSubprocessTransport

    transport_class: Any = BaseSubprocessTransport
    exited, communicate, wait = transport_class._process_exited, module.Process.communicate, module.Process.wait

    def popen_of(process: Any) -> Any:
        return process._transport.get_extra_info("subprocess")

    @functools.wraps(exited)
    def exited_in_run(transport: Any, returncode: int) -> None:
        if child := _live(transport._proc):
            child.ended(returncode)
        exited(transport, returncode)

    @functools.wraps(communicate)
    async def communicate_in_run(process: Any, input: Any = None) -> Any:
        if (popen := popen_of(process)) is not None:
            _give_input(popen, input)
        return await communicate(process, input)

    @functools.wraps(wait)
    async def wait_in_run(process: Any) -> Any:
        step = getattr(popen_of(process), _STEP, None)
        if step and not step.live:
            await await_cancellation(step.pending)
        return await wait(process)

    transport_class._process_exited = exited_in_run
    module.Process.communicate, module.Process.wait = communicate_in_run, wait_in_run
