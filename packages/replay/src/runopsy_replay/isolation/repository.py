"""Gives a fork a git repository of its own, where its checkpoint has none."""

import os
import shutil
from pathlib import Path

from runopsy_adapter.gateway import git_folder
from runopsy_core.errors import Refused
from runopsy_core.files.restore import apply_delta
from runopsy_core.files.snapshots import read_delta
from runopsy_core.store.runs import Run
from runopsy_replay.git import run_git
from runopsy_replay.isolation.access import Access


def mount_outside_repository(recorded: Run, workspace: str | None, copy: Path, access: Access) -> None:
    """Lay a copy over a repository outside the workspace, with the branches and the index that the run found."""
    if (real := git_folder.outside_git_folder(workspace)) is None or git_folder.PLACE not in recorded.agent_state:
        return
    copy.mkdir()
    apply_delta(copy, read_delta(recorded.blobs, recorded.agent_state[git_folder.PLACE]), recorded.blobs)
    if not (copy / "config").is_symlink() and b"[REDACTED" in (copy / "config").read_bytes():
        shutil.copyfile(real / "config", copy / "config")
    _borrow_objects(copy, real / "lent-objects")
    access.writable.append((str(copy), str(real)))
    access.read_only.append((str(real / "objects"), str(real / "lent-objects")))
    access.visible += [str(folder / ".git") for folder in Path(workspace or "").parents if (folder / ".git").is_file()]


def mount_missing_repository(commit: str, workspace: str, folder: Path, access: Access) -> None:
    """A bundle has no history, so its fork gets that of the checkout it is run in: at the run's commit, if it can."""
    if found := git_folder.commit_of(workspace, commit) or git_folder.commit_of(workspace):
        branch = run_git(workspace, "branch", "--show-current").stdout.strip()
        objects = lay_repository(folder, workspace, found, branch, with_files=False)
        _borrow_objects(folder / ".git", Path(workspace, ".git/lent-objects"))
        access.writable.append((str(folder / ".git"), f"{workspace}/.git"))
        access.read_only.append((str(objects), f"{workspace}/.git/lent-objects"))


def _borrow_objects(repository: Path, objects: Path) -> None:
    (repository / "objects/info").mkdir(parents=True, exist_ok=True)
    (repository / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")


def lay_repository(folder: Path, workspace: str, commit: str, branch: str | None, *, with_files: bool) -> Path:
    """Make `folder` a checkout of the workspace's repository at a commit. Returns the objects that it borrows.

    No branch in it is ahead of that commit, so nothing shows what came later.
    """

    def git(place: str | Path, *words: str, given: bytes | None = None) -> str:
        if (ended := run_git(place, *words, given=given)).exit_code:
            raise Refused(f"The files of commit {commit[:12]} could not be rebuilt: {ended.stderr.strip()}")
        return ended.stdout

    real, own = git_folder.git_folder(workspace), folder / ".git"
    assert real is not None, "the plan has found the commit"
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--quiet", "--template=")
    _borrow_objects(own, real / "objects")
    for name in ("config", "info/exclude", "shallow"):
        if (real / name).is_file():
            (own / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(real / name, own / name)
    run_git(folder.parent, "config", "--file", str(own / "config"), "--unset-all", "core.worktree")
    git(folder.parent, "config", "--file", str(own / "config"), "core.bare", "false")
    listing = ("for-each-ref", "--format=update %(refname) %(objectname)", f"--merged={commit}")
    git(
        folder,
        "update-ref",
        "--stdin",
        given=git(workspace, *listing, "refs/heads", "refs/tags", "refs/remotes").encode(),
    )
    if branch and branch != "HEAD":
        git(folder, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    git(folder, "update-ref", *([] if branch and branch != "HEAD" else ["--no-deref"]), "HEAD", commit)
    git(folder, "reset", "--quiet", "--hard" if with_files else "--mixed")
    return real / "objects"
