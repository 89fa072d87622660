"""What runs in place of a child that is served: a shell that prints the recorded output, and ends as the child did.

It is a real process, so pipes, waiting, signals and event loops all work as they do with any other.
"""

import contextlib
import tempfile
from collections.abc import Callable
from typing import Any

from runopsy_adapter import calls
from runopsy_adapter.calls import PendingCall
from runopsy_adapter.seams.processes.results import ProcessResult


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
