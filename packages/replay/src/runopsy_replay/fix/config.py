"""Reads `[fix]` from the settings, and guesses a project's commands where they say nothing."""

from pathlib import Path

from pydantic import ValidationError

from runopsy_core.errors import RunopsyError
from runopsy_core.settings import Settings
from runopsy_replay.fix.request import Config

_KNOWN_PROJECTS = (
    ("Cargo.toml", "cargo test --offline --no-fail-fast"),
    ("go.mod", "go test ./..."),
    ("package.json", "npm test"),
    *((name, "python -m pytest") for name in ("pyproject.toml", "pytest.ini", "setup.py", "setup.cfg")),
    *((pattern, "python -m pytest") for pattern in ("test_*.py", "test*/test_*.py")),
    ("Makefile", "make test"),
)


def guess_test_command(folder: Path) -> str:
    return next((command for pattern, command in _KNOWN_PROJECTS if any(folder.glob(pattern))), "")


def read_config(settings: Settings, flags: dict[str, object]) -> Config:
    """The settings, with the flags that were given in their place."""
    table = settings.section("fix", tuple(Config.model_fields))
    given = {name: value for name, value in flags.items() if value is not None}
    try:
        return Config.model_validate(table | given, strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        name, cause = first["loc"][0], first["msg"].replace("Input", "it", 1)
        if name in given:
            raise RunopsyError(f"{given[str(name)]!r} will not do for {name}: {cause}.") from None
        raise settings.problem(f"`{name}` in [fix] is {first['input']!r}, and {cause}") from None
