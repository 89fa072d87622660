"""Finds a workspace's repository, which a linked worktree, a submodule and a subfolder have outside themselves."""

import os
import shutil
from pathlib import Path

from runopsy_core.processes.running import run_process

PLACE = "git"
"""Its name among the places of a run's `agent_state`."""


def _ask(workspace: str, *words: str) -> str | None:
    if not shutil.which("git"):
        return None
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    ended = run_process(["git", "-C", workspace, "rev-parse", *words], env=environment, capture_errors=True)
    return None if ended.exit_code else ended.stdout.strip()


def git_folder(workspace: str) -> Path | None:
    """The folder that has the objects and the branches."""
    found = _ask(workspace, "--git-common-dir")
    return Path(os.path.realpath(os.path.join(workspace, found))) if found else None


def outside_git_folder(workspace: str | None) -> Path | None:
    if workspace is None or os.path.isdir(f"{workspace}/.git"):
        return None
    found = git_folder(workspace)
    return None if found is None or found.is_relative_to(workspace) else found


def commit_of(workspace: str, name: str = "HEAD") -> str | None:
    return _ask(workspace, "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
