"""Bring a run's final files home, as a folder or as a branch."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated

from runopsy_core import disk
from runopsy_core.errors import RunopsyError
from runopsy_core.files.scratch import scratch_folder
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import Option, Request, RunField
from runopsy_replay.taking.branches import make_branch
from runopsy_replay.taking.final_files import FinalFiles
from runopsy_replay.text.terminal import clean
from runopsy_replay.use_cases.results import Outcome


class TakeRequest(Request):
    run: RunField
    into: Annotated[Path | None, Option("write the files to this new folder, which is yours to edit", "DIR")] = None
    branch: Annotated[
        str | None, Option("make this branch, with the run's commits and then its uncommitted changes", "NAME")
    ] = None


@dataclasses.dataclass(frozen=True, kw_only=True)
class TakeResult(Outcome):
    """Where a run's files now are: in `folder`, or on `branch` at `commit`."""

    run: str
    folder: Path | None = None
    branch: str | None = None
    commit: str | None = None
    masked: list[str]
    """The files that still hold a mask in place of a secret."""
    left_out: list[str]
    """Changed files of a submodule or a nested repository, which a branch cannot hold."""


def take(project: Project, request: TakeRequest) -> TakeResult:
    if (request.into is None) == (request.branch is None):
        raise RunopsyError("Say where the files go: give either --into DIR or --branch NAME.")
    run = project.store.load(request.run)
    with scratch_folder("take") as scratch:
        files = FinalFiles.of(run, scratch)
        if request.into is not None:
            folder = Path(os.path.realpath(request.into.expanduser()))
            result = TakeResult(run=run.id, folder=folder, masked=_fill(folder, files), left_out=[])
            said = f"Wrote the files of run {run.id[:8]} to {folder}."
        else:
            commit, masked, left_out = make_branch(files, request.branch or "", scratch)
            result = TakeResult(run=run.id, branch=request.branch, commit=commit, masked=masked, left_out=left_out)
            said = f"Made the branch {request.branch} at {commit[:8]}. Your HEAD, index and files are as they were."
    lines = [said, *(f"{path} has a mask in place of a secret." for path in result.masked)]
    lines += [f"{path} is left out, since it is in another repository." for path in result.left_out]
    return dataclasses.replace(result, text="\n".join(map(clean, lines)))


def _fill(folder: Path, files: FinalFiles) -> list[str]:
    existed = folder.exists()
    if existed and (not folder.is_dir() or any(folder.iterdir())):
        raise RunopsyError(f"{folder} exists already; give --into a new folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return files.write_folder(folder)
    except BaseException:
        disk.remove_tree(folder)
        if existed:
            folder.mkdir()
        raise
