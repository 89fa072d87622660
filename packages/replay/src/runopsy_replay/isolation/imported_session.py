"""Where and how an imported session of a coding agent began, and its files at that moment."""

import os
import shutil
from pathlib import Path

from runopsy_adapter.gateway import git_folder
from runopsy_adapter.gateway.coding_agents import BY_NAME
from runopsy_adapter.home_paths import home_folder
from runopsy_adapter.importers.sessions import NOTE, SessionStart
from runopsy_adapter.recording.beginning import ignore_patterns
from runopsy_core.errors import Refused
from runopsy_core.files.snapshots import MAX_FILE_BYTES, Scanner, write_delta
from runopsy_core.run.model import Checkpoint
from runopsy_core.run.records import CommandEntry, Rebuilt
from runopsy_core.settings import Settings
from runopsy_core.store.blobs import Blobs
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import RunWriter
from runopsy_replay.git import run_git
from runopsy_replay.isolation.repository import lay_repository

_MODES = ("acceptEdits", "plan", "dontAsk", "auto", "default")
"""Claude Code's permission modes. One that asks for no permission is as good as a fork that gives them all."""


def session_entry(run: Run) -> CommandEntry | None:
    """How to start the installed agent. None for any other import, and `Refused` where that cannot be done."""
    start: SessionStart | None = run.notes.get(NOTE) if run.kind == "import" else None
    if start is None or start["agent"] not in BY_NAME or "cwd" not in start:
        return None
    name, cwd = start["agent"], os.path.realpath(start["cwd"])
    top = run_git(cwd, "rev-parse", "--show-toplevel").stdout.strip() if os.path.isdir(cwd) else ""
    if not top or Path(home_folder()).is_relative_to(top):
        raise Refused(f"The session ran in {cwd}, and its files cannot be rebuilt without a git repository there")
    if not (commit := _first_commit(run, start, top)):
        raise Refused(f"The commit on which the session began is not in the repository {top}; fetch it")
    if not shutil.which(name):
        raise Refused(f"The session is forked with `{name}`, which is not on PATH; install it")
    mode = ["--permission-mode", start["mode"]] if start.get("mode") in _MODES else []
    rebuilt = Rebuilt(agent=name, workspace=top, commit=commit, branch=start.get("branch"))
    return CommandEntry(kind="command", argv=[name, *mode], cwd=cwd, alone=False, rebuilt=rebuilt)


def _first_commit(run: Run, start: SessionStart, top: str) -> str | None:
    """An older file names only the branch, which the time then has to serve for."""
    if "commit" in start:
        return git_folder.commit_of(top, start["commit"])
    tip, began = git_folder.commit_of(top, start.get("branch", "HEAD")), run.notes.get("began")
    if not (tip and began):
        return None
    return run_git(top, "rev-list", "-1", "--first-parent", f"--before=@{int(began)}", tip).stdout.strip() or None


def count_files(rebuilt: Rebuilt) -> int:
    return run_git(rebuilt["workspace"], "ls-tree", "-r", "-z", "--name-only", rebuilt["commit"]).stdout.count("\0")


def take_rebuilt_files(seen: Run, rebuilt: Rebuilt, writer: RunWriter, settings: Settings, folder: Path) -> None:
    """Give the run its first checkpoint. `folder` is scratch space."""
    workspace = rebuilt["workspace"]
    objects = lay_repository(folder, workspace, rebuilt["commit"], rebuilt["branch"], with_files=True)
    if objects.is_relative_to(workspace):
        # The fork's copy will hide them, so it gets the loose ones, and is lent the packs as any fork is.
        (folder / ".git/objects/info/alternates").unlink()
        shutil.copytree(objects, folder / ".git/objects", ignore=shutil.ignore_patterns("pack"), dirs_exist_ok=True)
    _add_uncommitted(folder, rebuilt, seen.notes.get("began", 0))
    shared = Blobs(seen.store.path / "objects")
    scanner = Scanner(folder, shared, writer.redactor, skip=seen.store.path, ignore=ignore_patterns(settings))
    with seen.store.lock():
        scanner.scan()
        ref = write_delta(shared, scanner.manifest, scanner.times)
        writer.write({"t": "files", "when": "start", "i": 0, "ref": ref})
    writer.note("commit", rebuilt["commit"])
    seen.checkpoints = [Checkpoint("start", 0, ref)]


def _add_uncommitted(folder: Path, rebuilt: Rebuilt, began: float) -> None:
    """A file that nobody has touched since the session began is as the session found it."""
    workspace = rebuilt["workspace"]
    listings = (("diff", "--name-only", "-z", rebuilt["commit"]), ("ls-files", "--others", "--exclude-standard", "-z"))
    for path in (path for words in listings for path in run_git(workspace, *words).stdout.split("\0")[:-1]):
        today, place = Path(workspace, path), folder / path
        is_plain = today.is_file() and not today.is_symlink() and os.path.realpath(place) == str(place)
        if is_plain and today.stat().st_ctime < began and today.stat().st_size <= MAX_FILE_BYTES:
            place.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(today, place)
