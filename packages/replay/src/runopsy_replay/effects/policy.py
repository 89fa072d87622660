"""What a team has decided in `runopsy.toml`."""

import fnmatch
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from runopsy_adapter.tools import EFFECTS
from runopsy_core.settings import Settings


class Record(BaseModel):
    """Plain data that a plan holds."""

    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class Policy(Record):
    tools: dict[str, str] = {}
    """A tool's name, or a glob -> its effect."""
    commands: dict[str, str] = {}
    """How a shell command starts -> its effect."""
    endpoints: dict[str, str] = {}
    """`METHOD host/path`, or a glob -> its effect."""
    trusted_servers: list[str] = []
    """MCP servers whose annotations count as declarations."""


def read_policy(settings: Settings) -> Policy:
    tables = {name: _effects(settings, name, settings.section(name)) for name in ("tools", "commands", "endpoints")}
    return Policy(**tables, trusted_servers=settings.strings("mcp", "trusted", ("trusted",)))


def _effects(settings: Settings, section: str, table: dict[str, object], prefix: str = "") -> dict[str, str]:
    effects: dict[str, str] = {}
    for key, value in table.items():
        if isinstance(value, dict) and set(value) != {"effect"}:
            effects |= _effects(settings, section, value, f"{prefix}{key}.")  # A dotted name, unquoted.
            continue
        effect = str(value["effect"] if isinstance(value, dict) else value).strip().lower()
        if effect not in EFFECTS:
            raise settings.problem(f"{prefix}{key} in [{section}] is {value!r}; use one of {', '.join(EFFECTS)}")
        effects[prefix + key] = effect
    return effects


def matching(patterns: Iterable[str], name: str) -> list[str]:
    """The patterns that cover a tool or endpoint. An exact name shuts out the globs."""
    patterns = list(patterns)
    if name in patterns:
        return [name]
    return [
        pattern
        for pattern in patterns
        if fnmatch.fnmatchcase(name, pattern.replace("https://", "").replace("http://", ""))
    ]
