"""The difference between two runs' files, as a patch that `git apply` takes."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.secrets.redaction import PLACEHOLDER
from runopsy_core.store.runs import Run
from runopsy_replay.comparing.comparison import differing_files
from runopsy_replay.git import git_output, run_git
from runopsy_replay.taking.final_files import FinalFiles

_NO_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Patch(NamedTuple):
    content: bytes
    has_masks: bool
    """Whether it shows a masked secret, and so does not fit the real file."""


def patch_between(left: Run, right: Run) -> Patch:
    if not shutil.which("git"):
        raise RunopsyError("A patch is made with git, which is not on PATH; install it.")
    with scratch_folder("patch") as scratch:
        old, new = FinalFiles.of(left, scratch), FinalFiles.of(right, scratch)
        paths = list(differing_files(old.manifest, new.manifest))
        # In a repository, `git apply` reads a patch's paths from the top, and passes over those that lie elsewhere.
        prefix = os.fsdecode(run_git(new.home, "rev-parse", "--show-prefix").output).removesuffix("\n")
        commits = b"".join((*_commit("old", old, paths, prefix), *_commit("new", new, paths, prefix)))
        git_output(scratch, "init", "-q", "--bare", "--template=", "git", env=_NO_SETTINGS)
        git_output(scratch / "git", "fast-import", "--quiet", given=commits, env=_NO_SETTINGS)
        if not any(side.manifest.get(path, "f")[0] == "r" for side in (old, new) for path in paths):
            return Patch(_diff(scratch, 3), has_masks=False)
        clean = (patch for lines in (3, 2, 1) if PLACEHOLDER.encode() not in (patch := _diff(scratch, lines)))
        found = next(clean, None)
        return Patch(_diff(scratch, 3), has_masks=True) if found is None else Patch(found, has_masks=False)


def _diff(scratch: Path, context_lines: int) -> bytes:
    options = ("-r", "-p", "--binary", f"-U{context_lines}", f"--output={scratch}/patch")
    git_output(scratch / "git", "diff-tree", *options, "refs/heads/old", "refs/heads/new", env=_NO_SETTINGS)
    return (scratch / "patch").read_bytes()


def _commit(branch: str, files: FinalFiles, paths: list[str], prefix: str) -> Iterator[bytes]:
    """For `git fast-import`, which takes the bytes as they are, whatever a `.gitattributes` among them says."""
    yield f"commit refs/heads/{branch}\ncommitter runopsy <> 0 +0000\ndata 0\n".encode()
    for path in paths:
        kind, mode, content = files.manifest.get(path, ("u", 0, ""))
        if kind in "frl":
            data = os.fsencode(content) if kind == "l" else files.blobs.get(content)
            git_mode = b"120000" if kind == "l" else b"100755" if mode & 0o100 else b"100644"
            quoted = b"".join(b"\\%03o" % byte for byte in os.fsencode(prefix + path))
            yield b'M %s inline "%s"\ndata %d\n%s\n' % (git_mode, quoted, len(data), data)
