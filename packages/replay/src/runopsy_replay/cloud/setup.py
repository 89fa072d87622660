"""Sets a repository up for replays on GitHub Actions."""

import os
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.cloud import workflow
from runopsy_replay.cloud.access import locate
from runopsy_replay.cloud.repository import Repository


def write_workflow(repository: Repository, here: Path, install: str | None) -> list[str]:
    root, path = repository.root, repository.root / workflow.PATH
    if os.path.lexists(path):
        return [f"{workflow.PATH} is there already, and is left as it is."]
    dependencies = None if install else workflow.find_dependencies(root, here)
    try:
        hosted = locate(repository).is_hosted
    except RunopsyError:
        hosted = True  # The remote may be added later.
    if dependencies:
        install = workflow.INSTALLERS[dependencies.name]
    folder = (dependencies.parent if dependencies else here).relative_to(root).as_posix()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(workflow.render(install or workflow.INSTALLERS["requirements.txt"], folder, hosted=hosted))
    lines = [f"Wrote {workflow.PATH}. Commit it, and push it to the default branch."]
    if not install or (dependencies and not workflow.names_this_package(dependencies)):
        name = dependencies.name if dependencies else "requirements.txt"
        lines.append(f"Add runopsy-replay[cloud] to {name}, by its git URL or path: the job installs nothing else.")
    return lines
