"""The scenarios that a server offers: the known packs, the folders it was given, and those in the project."""

import dataclasses
import os
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.operations.project import Project
from runopsy_replay.scenarios import matrix, packs
from runopsy_replay.scenarios.attempts import Attempt, out_of_reach
from runopsy_replay.scenarios.definition import FILE_NAME


class Catalogue:
    def __init__(self, project: Project, folders: list[Path]) -> None:
        self._project = project
        self._given = [(pack.resolve().name, found) for pack in folders for found in packs.scenario_folders(pack)]

    def _offered(self) -> list[tuple[str, Path]]:
        return [*self._given, *packs.known_scenarios(self._project)]

    def find(self, name: str) -> Path:
        offered = self._offered()
        named = {folder.resolve(): pack for pack, folder in offered if name in (folder.name, f"{pack}/{folder.name}")}
        if len(named) > 1:
            raise RunopsyError(f"Several packs have {name!r}; name one, as in '{next(iter(named.values()))}/{name}'.")
        if named:
            return next(iter(named))
        path = Path(os.path.realpath(self._project.folder / name))
        is_allowed = path.is_relative_to(self._project.folder.resolve()) or any(path == f.resolve() for _, f in offered)
        if is_allowed and os.path.isfile(path / FILE_NAME):
            return path
        names = ", ".join(dict.fromkeys(folder.name for _, folder in offered))
        raise RunopsyError(f"There is no scenario {name!r}; use one of {names}, or a folder in the server's project.")

    def attempt(self, folder: Path, variant: str | None) -> Attempt:
        attempt = matrix.plan_for_person(self._project, str(folder), [variant] if variant else [])
        others = out_of_reach([other for _, other in self._offered()], self._project.store.path)
        return dataclasses.replace(attempt, hidden=(*attempt.hidden, *others))
