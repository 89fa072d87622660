"""The user's git repository and its remote. Nothing here writes to the repository."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.git import run_git

BRANCH_PREFIX = "runopsy-replay/"


@dataclass(frozen=True)
class Repository:
    root: Path
    remote: str

    @classmethod
    def around(cls, folder: Path, remote: str | None = None) -> "Repository":
        found = run_git(folder, "rev-parse", "--show-toplevel")
        if found.exit_code:
            raise RunopsyError(f"{folder} is not in a git repository; run this in your project's clone.")
        return cls(Path(os.fsdecode(found.output).rstrip("\n")), remote or "origin")

    def git(self, *words: str, env: Mapping[str, str] | None = None) -> str:
        # ssh may need the terminal for a passphrase.
        ended = run_git(self.root, *words, env=env, foreground=words[0] in ("push", "ls-remote"))
        if ended.status == "interrupted":
            raise KeyboardInterrupt
        if ended.exit_code:
            raise RunopsyError(f"`git {words[0]}` failed: {' '.join(ended.stderr.split())[-600:]}")
        return os.fsdecode(ended.output).rstrip("\n")

    def ask(self, *words: str) -> str | None:
        """What git answers, or None if it has no answer."""
        ended = run_git(self.root, *words)
        return None if ended.exit_code else os.fsdecode(ended.output).rstrip("\n")

    def inner_path(self, name: str) -> str:
        return self.git("rev-parse", "--path-format=absolute", "--git-path", name)

    @property
    def address(self) -> str:
        """Pushes go to this, not to the remote's name, which would leave a tracking ref behind."""
        for key in ("pushurl", "url"):
            if address := self.ask("config", "--get", f"remote.{self.remote}.{key}"):
                return address
        raise RunopsyError(f"This repository has no remote {self.remote!r}; name the one on GitHub with --remote.")

    def temporary_branches(self) -> dict[str, str]:
        """Each of the remote's branches under our prefix, with its commit."""
        lines = self.git("ls-remote", "--heads", "--", self.address, f"refs/heads/{BRANCH_PREFIX}*").splitlines()
        return {ref.removeprefix("refs/heads/"): commit for commit, ref in map(str.split, lines)}

    def move_branch(self, branch: str, old: str, new: str, env: Mapping[str, str] | None = None) -> None:
        """Move the remote's branch only if it is at `old`. An empty commit id stands for no branch."""
        ref = f"refs/heads/{branch}"
        only_this = ("--no-follow-tags", "--recurse-submodules=no", f"--force-with-lease={ref}:{old}")
        self.git("push", "--quiet", *only_this, "--", self.address, f"{new}:{ref}", env=env)
