"""The private clone of the user's repository that the pipeline works in, and what git answers about either."""

import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import Ended
from runopsy_replay.git import run_git

_UNCONFIGURED = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
"""The user's hooks, filters and diff drivers have no business in the clone."""


def checked(ended: Ended, what: str) -> Ended:
    if ended.exit_code:
        raise RunopsyError(f"`git {what}` failed ({' '.join(ended.stderr.split())[:300]}); check the repository.")
    return ended


def names(ended: Ended) -> list[str]:
    """The paths in the output of a command given `-z`."""
    return [name for name in ended.stdout.split("\0") if name]


class Clone:
    """A bare copy that shares no file with the original: git touches objects that it finds it has already."""

    def __init__(self, root: str, path: Path) -> None:
        self.path = path
        self._adding = threading.Lock()
        words = ("clone", "--bare", "--no-hardlinks", "--quiet", "--template=", "--", root, str(path))
        checked(run_git(path.parent, *words), "clone")

    def attempt(self, *words: str) -> Ended:
        return run_git(self.path, *words, env=_UNCONFIGURED)

    def run(self, *words: str, given: bytes | None = None, **env: str) -> Ended:
        return checked(run_git(self.path, *words, env=_UNCONFIGURED | env, given=given), words[0])

    def text(self, *words: str) -> str:
        return self.run(*words).stdout

    def entry(self, commit: str, path: str) -> tuple[str, bytes] | None:
        """The mode of what is at `path`, and its content if it is a file."""
        listed = self.attempt("ls-tree", "-z", commit, "--", path).stdout
        if listed.partition("\t")[2] != f"{path}\0":
            return None
        mode, kind, digest = listed.split()[:3]
        return mode, self.run("cat-file", "blob", digest).output if kind == "blob" else b""

    def check_out(self, commit: str, folder: Path) -> None:
        with self._adding:
            self.run("worktree", "add", "--quiet", "--detach", "--no-checkout", str(folder), commit)
        checked(run_git(folder, "reset", "--hard", "--quiet", env=_UNCONFIGURED), "reset")

    def patch(self, commit: str, files: Mapping[str, tuple[str, bytes]]) -> bytes:
        """The diff that gives `commit` these files, each a mode and a content. It needs no worktree."""
        with tempfile.TemporaryDirectory(dir=self.path) as folder:
            index = f"{folder}/index"
            self.run("read-tree", commit, GIT_INDEX_FILE=index)
            for path, (mode, content) in files.items():
                digest = self.run("hash-object", "-w", "--stdin", given=content).stdout.strip()
                self.run("update-index", "--add", "--cacheinfo", mode, digest, path, GIT_INDEX_FILE=index)
            return self.run("diff-index", "--cached", "--patch", "--binary", commit, GIT_INDEX_FILE=index).output
