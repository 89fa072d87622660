"""The one way of running git."""

import os
from collections.abc import Mapping
from pathlib import Path

from runopsy_adapter import calls
from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import Ended, run_process

_SETTINGS = (
    "core.quotePath=false",
    "core.splitIndex=false",
    "core.fsmonitor=false",
    f"core.hooksPath={os.devnull}",
    "gc.auto=0",
)
_PASSED_ON = tuple(
    f"GIT_{start}"
    for start in ("CONFIG", "EXEC_PATH", "SSH", "SSL", "HTTP", "PROXY", "ASKPASS", "TERMINAL_PROMPT", "ALLOW_PROTOCOL")
)
"""How git is set up, and reaches a remote. A hook's GIT_DIR or GIT_INDEX_FILE would aim it at the wrong repository."""


def run_git(
    folder: str | Path,
    *words: str,
    env: Mapping[str, str] | None = None,
    given: bytes | None = None,
    literal_paths: bool = True,
    timeout: float | None = None,
    foreground: bool = False,
) -> Ended:
    """It runs no hook, takes no lock that it can do without, and is no part of a recording."""
    kept = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or name.startswith(_PASSED_ON)}
    kept |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": str(int(literal_paths)), **(env or {})}
    argv = ["git", "-C", str(folder), *(word for setting in _SETTINGS for word in ("-c", setting)), *words]
    with calls.unrecorded():
        return run_process(argv, env=kept, stdin=given, capture_errors=True, timeout=timeout, foreground=foreground)


def git_output(
    folder: str | Path, *words: str, env: Mapping[str, str] | None = None, given: bytes | None = None
) -> str:
    """What a command that must succeed printed, without the last line's end."""
    ended = run_git(folder, *words, env=env, given=given)
    if ended.exit_code:
        raise RunopsyError(f"`git {words[0]}` failed ({ended.stderr.strip()}); put that right, and try again.")
    return os.fsdecode(ended.output).removesuffix("\n")
