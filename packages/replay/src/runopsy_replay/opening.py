"""Gives a front end its project. This is where the working directory is read."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from runopsy_core.store.runs import Run, Store
from runopsy_replay.operations.project import Project

if TYPE_CHECKING:
    from runopsy_replay.forks.owner.desk import Services


def open_project(store: str | os.PathLike[str] | None = None) -> Project:
    return Project(Store(store), Path.cwd(), _services_for)


def _services_for(run: Run) -> "Services":
    if run.lineage[-1].kind != "stages":
        return {}
    from runopsy_replay.fix import service

    return {"fix": service.serve}
