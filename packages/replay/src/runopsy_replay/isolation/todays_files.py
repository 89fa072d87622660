"""Which of a workspace's files are taken as they are today, when today's code is tried on a recording."""

import contextlib
import os
import shutil
from pathlib import Path

from runopsy_adapter.gateway.coding_agents import is_instruction_file
from runopsy_core.files.exclusions import is_of_git
from runopsy_core.files.restore import changes_before, first_state, first_times
from runopsy_core.files.snapshots import FileEntry
from runopsy_core.secrets.redaction import is_masked_copy
from runopsy_core.store.blobs import content_digest
from runopsy_core.store.runs import Run
from runopsy_replay.git import run_git

_MOST_COMMITS = 10


def _listed(home: Path, *words: str) -> set[str]:
    ended = run_git(home, *words, timeout=60) if shutil.which("git") else None
    return set(ended.stdout.split("\0")[:-1]) if ended and not ended.exit_code else set()


def tracked_files(run: Run, home: Path) -> set[str]:
    """In a bundle with pseudonyms a file differs from its original, so only those edited since count there."""
    commit = getattr(run.lineage[-1].header, "pseudonymised_at", None)
    if commit is None:
        return _listed(home, "ls-files", "-z", "--recurse-submodules")
    return _listed(home, "diff-index", "--name-only", "--relative", "-z", commit, "--") if commit.isalnum() else set()


def recorded_source(file: Path, digest: str) -> bytes | None:
    """A source file as it was recorded, if it is so today or in one of its latest commits."""
    with contextlib.suppress(OSError):
        if content_digest(content := file.read_bytes()) == digest:
            return content
    for commit in _listed(file.parent, "log", "-z", "--format=%H", f"-{_MOST_COMMITS}", "--", file.name):
        content = run_git(file.parent, "show", f"{commit}:./{file.name}").stdout.encode(errors="surrogateescape")
        if content_digest(content) == digest:
            return content
    return None


def edited_files(run: Run, home: Path) -> list[str]:
    """The files that the run found, and did not write, which differ today."""
    written, times = changes_before(run), first_times(run)
    found = ((path, entry) for path, entry in (first_state(run) or {}).items() if entry[0] in "fr")
    return [
        path
        for path, entry in found
        if not (path in written or is_of_git(path) or _is_as_it_was(run, entry, home / path, times.get(path)))
    ]


def _is_as_it_was(run: Run, entry: FileEntry, file: Path, modified: int | None) -> bool:
    try:
        if os.stat(file).st_mtime_ns == modified:
            return True
        content = file.read_bytes()
    except OSError:
        return False
    return is_masked_copy(run.blobs.get(entry[2]), content) if entry[0] == "r" else content_digest(content) == entry[2]


def edited_code(run: Run) -> list[str]:
    """The edited files that are taken as code although nothing imports them, such as a prompt."""
    home = Path(run.header.workspace or "")
    edited = edited_files(run, home)
    if run.coding_agent:
        return list(filter(is_instruction_file, edited))
    return sorted(tracked_files(run, home).intersection(edited)) if edited else []
