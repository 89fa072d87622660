"""Writes the workflow, and reads and extends its list of secrets."""

import json
import re
import sys
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from runopsy_core.errors import RunopsyError

NAME = "runopsy replay"
FILE_NAME = "runopsy-replay.yml"
PATH = f".github/workflows/{FILE_NAME}"
ARTIFACT = "runopsy-result"
_UPLOAD = "actions/upload-artifact@b7c566a772e6b6bfb58ed0dc250532a479d7789f # v6"
_UPLOAD_ON_SERVER = "actions/upload-artifact@c6a3b2bd78b3985e4b2f15397fec357f0fd808de # v3.2.2-node20"
"""Enterprise Server lacks the artifact service of version 4 and later."""
_PIP = "python -m pip install --quiet"
INSTALLERS = {
    "uv.lock": f'{_PIP} uv\nuv sync --quiet --frozen --all-extras\necho "$PWD/.venv/bin" >> "$GITHUB_PATH"',
    "poetry.lock": "pipx install poetry\npoetry install --quiet --all-extras\n"
    'echo "$(poetry env info --path)/bin" >> "$GITHUB_PATH"',
    "requirements.txt": f"{_PIP} -r requirements.txt",
    "pyproject.toml": f"{_PIP} -e .",
    "setup.py": f"{_PIP} -e .",
}


def find_dependencies(root: Path, start: Path) -> Path | None:
    """The nearest file that lists the project's dependencies."""
    folders = [folder for folder in (start, *start.parents) if folder.is_relative_to(root)]
    return next((folder / name for folder in folders for name in INSTALLERS if (folder / name).is_file()), None)


def names_this_package(dependencies: Path) -> bool:
    return bool(re.search(rb"(?i)runopsy[-_.]replay", dependencies.read_bytes()))


def render(install: str, folder: str, *, hosted: bool) -> str:
    values = {
        "runner": "ubuntu-latest" if hosted else "[self-hosted, linux]",
        "python": "{}.{}".format(*sys.version_info),
        "folder": json.dumps(folder),
        "install": "\n          ".join(install.strip().splitlines()),
        "upload": _UPLOAD if hosted else _UPLOAD_ON_SERVER,
    }
    template = (files(__package__) / "workflow.yml").read_text(encoding="utf-8")
    return re.sub(r"<(\w+)>", lambda match: values[match[1]], template)


def read(path: Path) -> Any:
    """With every scalar as text: to YAML 1.1, the key `on` would be true."""
    return yaml.load(path.read_bytes(), yaml.BaseLoader)


def secret_names(root: Path) -> list[str]:
    """The variables that the workflow fills from secrets for the replay."""
    try:
        [step] = [step for step in read(root / PATH)["jobs"]["replay"]["steps"] if step.get("id") == "replay"]
        return [name for name, value in step["env"].items() if re.search(r"\$\{\{\s*secrets\b", value)]
    except FileNotFoundError:
        raise RunopsyError(f"There is no {PATH}; write it with `runopsy cloud init`.") from None
    except (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError):
        raise RunopsyError(f"{PATH} has lost its `replay` step; remove it, and run `runopsy cloud init`.") from None


def add_secrets(root: Path, names: Sequence[str]) -> list[str]:
    """Pass these secrets to the replay too, leaving every other byte as it is. Returns those that are new."""
    present = secret_names(root)
    new = [name for name in dict.fromkeys(names) if name not in present]
    text = (root / PATH).read_bytes()
    anchor = re.search(rb"(?m)^( +)RUNOPSY_RESULT:.*?(\r?\n)", text)
    if anchor is None:
        raise RunopsyError(f"{PATH} no longer sets RUNOPSY_RESULT; remove it, and run `runopsy cloud init`.")
    lines = [anchor[1] + f"{name}: ${{{{ secrets.{name} }}}}".encode() + anchor[2] for name in new]
    if lines:
        (root / PATH).write_bytes(b"".join([text[: anchor.end()], *lines, text[anchor.end() :]]))
    return new
