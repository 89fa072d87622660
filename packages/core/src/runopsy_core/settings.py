"""`runopsy.toml`: the one place where settings are read and edited."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from runopsy_core.errors import RunopsyError
from runopsy_core.files.exclusions import is_credential_file
from runopsy_core.secrets.names import HINTS
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.user_files import read_text, read_toml, read_variables
from runopsy_core.values.encoding import encode

FILE_NAME = "runopsy.toml"
SECTIONS = (
    "agents",
    "tools",
    "commands",
    "endpoints",
    "mcp",
    "redact",
    "workspace",
    "capture",
    "replay",
    "fix",
    "cloud",
)


class Settings(NamedTuple):
    path: Path | None
    data: dict[str, Any]
    start: Path
    """The folder that the search began in."""

    def section(self, name: str, keys: tuple[str, ...] | None = None) -> dict[str, Any]:
        """One table. With `keys`, any other key is an error, since a misspelt rule must not pass in silence."""
        table = self.data.get(name, {})
        if not isinstance(table, dict):
            raise self.problem(f"`{name}` must be a table, written [{name}]")
        for key in table if keys is not None else ():
            if keys is not None and key not in keys:
                raise self.problem(f"[{name}] has no setting `{key}`; use one of {', '.join(keys)}")
        return table

    def strings(self, name: str, key: str, keys: tuple[str, ...] | None = None) -> list[str]:
        value = self.section(name, keys).get(key, [])
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list) or not all(isinstance(item, str) for item in values):
            raise self.problem(f"`{key}` in [{name}] must be a list of strings")
        return values

    def problem(self, text: str) -> RunopsyError:
        return RunopsyError(f"{self.path}: {text}.")

    def redactor(self) -> Redactor:
        patterns, fields = (self.strings("redact", key, ("patterns", "fields")) for key in ("patterns", "fields"))
        try:
            redactor = Redactor(patterns, fields)
        except re.error as error:
            raise self.problem(f"the [redact] pattern {error.pattern!r} is not valid ({error})") from None
        # The program loads these itself, where the process that keeps its output cannot see them.
        for path in (*self.start.glob(".env"), *self.start.glob(".env.*")):
            if path.is_file() and is_credential_file(path.name) and os.access(path, os.R_OK):
                redactor.learn_environment(read_variables(path))
        if any(hint in word.lower() for word in sys.argv if word.startswith("-") for hint in HINTS):
            redactor.tree(encode(sys.argv))  # Learns the values of flags such as `--api-key`.
        return redactor


def load_settings(start: str | Path) -> Settings:
    """The nearest `runopsy.toml` in `start` or above it, within one repository."""
    here = Path(start).absolute()
    for folder in (here, *here.parents):
        if (folder / FILE_NAME).is_file():
            return _read(folder / FILE_NAME, here)
        if (folder / ".git").exists():
            break
    return Settings(None, {}, here)


def _read(path: Path, start: Path) -> Settings:
    settings = Settings(path, read_toml(path), start)
    for name in settings.data:
        if name not in SECTIONS:
            raise settings.problem(f"there is no section [{name}]; use one of {', '.join(SECTIONS)}")
    return settings


@contextlib.contextmanager
def editing_settings(path: Path) -> Iterator[Any]:
    """The file as a `tomlkit` document. It is saved with its comments, line ends and mode, and through a link."""
    import tomlkit

    path = path.resolve()
    document = tomlkit.parse(read_text(path) if path.exists() else "")
    yield document
    draft = path.with_name(f".{path.name}.new")
    newline = "\r\n" if path.exists() and b"\r\n" in path.read_bytes() else "\n"
    draft.write_text(tomlkit.dumps(document), encoding="utf-8", newline=newline)
    if path.exists():
        draft.chmod(path.stat().st_mode)
    draft.replace(path)
