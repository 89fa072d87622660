"""What a team has decided in `runopsy.toml`."""

import fnmatch
import functools
import re
from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from runopsy_adapter.frameworks.sources import function_names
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
    sections = {name: dict(settings.section(name)) for name in ("tools", "commands", "endpoints")}
    if function_names(settings) or sections["tools"].get("functions") == []:
        del sections["tools"]["functions"]
    tables = {name: _effects(settings, name, section) for name, section in sections.items()}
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


_ENDPOINT = re.compile(r"\s*(?:([A-Za-z]+|\*)\s+)?(?:(?i:https?)://)?([^/\s?]+)(/[^\s?#]*)?([?#]\S*)?\s*")


@functools.lru_cache(4096)
def _tidy(text: str, broadly: bool = False) -> str:
    """An endpoint in one spelling. With `broadly`, one that lacks a method or has a query covers all such calls."""
    found = _ENDPOINT.fullmatch(text)
    if found is None or not (found[1] or found[3]):
        return text.strip()
    method, host, path, query = found.groups("")
    if not broadly and (query or not method):
        return text.strip().replace("https://", "").replace("http://", "")
    return f"{method.upper() or '*'} {re.sub(r':(80|443)$', '', host.lower())}{path.rstrip('/')}"


def matching(patterns: Iterable[str], name: str, *, broadly: bool = False) -> list[str]:
    """The patterns that cover a tool or endpoint. An exact name shuts out the globs."""
    patterns = list(patterns)
    if name in patterns:
        return [name]
    exact = [pattern for pattern in patterns if _tidy(pattern, broadly) == _tidy(name)]
    # `host/*` covers `host/`, whose tidy spelling has no slash.
    spellings = (name, _tidy(name))
    return exact or [it for it in patterns if any(fnmatch.fnmatchcase(one, _tidy(it, broadly)) for one in spellings)]


def rules_for(table: dict[str, str], name: str) -> list[str]:
    """A loosely written rule may make a call stricter, but never a read."""
    loose = [pattern for pattern in matching(table, name, broadly=True) if table[pattern] not in ("read", "write")]
    return list(dict.fromkeys([*matching(table, name), *([] if name in table else loose)]))
