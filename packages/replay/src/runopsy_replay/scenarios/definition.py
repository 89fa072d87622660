"""A scenario's folder, read and checked.

scenario.toml   the task, hints, time limit, services and fault variants
workspace/      what the player starts with
verifier/       seen only by the verifier, as $VERIFIER
solution/       seen only by the reference solution, as $SOLUTION
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from runopsy_core.errors import RunopsyError
from runopsy_core.store.blobs import ascii_json, content_digest
from runopsy_core.store.layout import check_version
from runopsy_core.user_files import read_text, read_toml
from runopsy_replay.scenarios.files import Files, read_files

FILE_NAME = "scenario.toml"
Text = Annotated[str, Field(min_length=1)]


class _Table(BaseModel):
    # A misspelt key would silently weaken a scenario; a later format has a later version.
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)


class ScenarioService(_Table):
    command: Text
    port: int = Field(ge=1024, le=65535)


class Variant(_Table):
    fault: str = ""
    """A shell command, run in the workspace before anything else."""


class Definition(_Table):
    version: int = 1
    task: Text
    verify: Text
    solution: Text
    time_limit: float = Field(300, gt=0, le=86400)
    hints: list[Text] = []
    setup: str = ""
    services: dict[str, ScenarioService] = {}
    variants: dict[str, Variant] = Field({"default": Variant()}, min_length=1)


@dataclass(frozen=True)
class Scenario:
    name: str
    folder: Path
    definition: Definition
    files: Files

    @property
    def version(self) -> str:
        """Changes when any of its files does, so that results of different versions are never pooled."""
        listing = {path: [mode & 0o170100, content_digest(content)] for path, (mode, content) in self.files.items()}
        return content_digest(ascii_json(listing))[:12]


def load_scenario(folder: Path) -> Scenario:
    path = folder / FILE_NAME
    data = read_toml(path)
    check_version(data.get("version", 1), str(path))
    try:
        definition = Definition.model_validate(data)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the first says more.
        first = min(error.errors(), key=lambda problem: problem["type"] == "missing")
        keys = [key for key in first["loc"] if isinstance(key, str)]
        cause = {"missing": "is missing", "extra_forbidden": "is not a setting of a scenario"}.get(first["type"])
        raise RunopsyError(
            f"{path}, line {_line_of(path, keys)}: `{'.'.join(keys)}` {cause or 'is wrong: ' + first['msg'].lower()}."
        ) from None
    ports = [service.port for service in definition.services.values()]
    if len(set(ports)) < len(ports):
        raise RunopsyError(f"{path}, line {_line_of(path, ['services'])}: two services have the same port.")
    return Scenario(folder.absolute().name, folder.resolve(), definition, read_files(folder))


def _line_of(path: Path, keys: list[str]) -> int:
    """The line of the deepest of `keys` that the file has."""
    lines, found = read_text(path).splitlines(), 0
    for key in keys:
        pattern = re.compile(rf"""(^|[\[.{{,])\s*["']?{re.escape(key)}["']?\s*[=.\]]""")
        found = next((number for number in range(found, len(lines)) if pattern.search(lines[number])), found)
    return found + 1
