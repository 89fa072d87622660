"""Leads a fork's child processes to the gateway, whatever environment they are given.

The variables are added below the seams, so that they are no part of a call, and the program's own stay as they were.
"""

import os
import subprocess
from collections.abc import Mapping
from typing import Any

from runopsy_adapter import calls
from runopsy_replay.forks.inside.remote import RemoteHandler

_ENVIRONMENT = 5
"""Its place among the arguments of `_posixsubprocess.fork_exec`."""


def install(remote: RemoteHandler) -> None:
    fork_exec, posix_spawn, execve = vars(subprocess)["_fork_exec"], os.posix_spawn, os.execve

    def led(given: Mapping[Any, Any] | None) -> dict[str, str]:
        pairs = (os.environ if given is None else given).items()
        environment = {os.fsdecode(name): os.fsdecode(value) for name, value in pairs}
        if not environment:  # As the shell has that prints a recorded output.
            return environment
        with calls.unrecorded():
            return dict(remote.ask_owner("gateway", environment))

    def fork_exec_led(*arguments: Any) -> Any:
        lines = arguments[_ENVIRONMENT]
        environment = led(None if lines is None else dict(line.split(b"=", 1) for line in lines))
        lines = [os.fsencode(f"{name}={value}") for name, value in environment.items()]
        return fork_exec(*arguments[:_ENVIRONMENT], lines, *arguments[_ENVIRONMENT + 1 :])

    def posix_spawn_led(path: Any, argv: Any, env: Any, /, **options: Any) -> int:
        return posix_spawn(path, argv, led(env), **options)

    def execve_led(path: Any, argv: Any, env: Any) -> None:
        execve(path, argv, led(env))

    vars(subprocess).update(_fork_exec=fork_exec_led)
    vars(os).update(posix_spawn=posix_spawn_led, execve=execve_led)
