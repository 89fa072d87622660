"""Finds the credentials in a coding agent's files, and in the variables that lead to a provider."""

import contextlib
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from runopsy_adapter.gateway.coding_agents import LOGINS, CodingAgent
from runopsy_adapter.gateway.login_databases import is_database, login_fields
from runopsy_core.secrets.redaction import SHORTEST_SECRET, is_secret_field, is_secret_variable

PROVIDERS = (
    "ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|GOOGLE_(?:GENERATIVE_AI|GEMINI|VERTEX|API)|OPENROUTER|DASHSCOPE|QWEN|MISTRAL"
    "|GROQ|DEEPSEEK|XAI|TOGETHER|FIREWORKS|COHERE|CEREBRAS|OLLAMA|AI_GATEWAY|BEDROCK|LITELLM|LLM"
)
_ASSIGNMENT = re.compile(r"""([A-Za-z_][\w-]*)["']?[ \t]*[:=][ \t]*["']?(?:Bearer )?([\w.~+/=:-]+)""")
_SETTINGS = frozenset({".json", ".jsonc", ".toml"})
_MOST_BYTES = 32 << 20


def is_provider_key(variable: str) -> bool:
    return is_secret_variable(variable) and re.search(PROVIDERS, variable) is not None


def assignments(path: Path) -> list[tuple[str, str]]:
    """The names and values in a JSON, TOML, dotenv or shell file, where the value is long enough for a secret."""
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= _MOST_BYTES:
            found = _ASSIGNMENT.findall(path.read_text(errors="replace"))
            return [(name, value) for name, value in found if len(value) >= SHORTEST_SECRET]
    return []


def _is_login(path: Path) -> bool:
    return any(fnmatch(path.name, pattern) for pattern in LOGINS)


def is_login_or_settings(path: Path) -> bool:
    """A backup, such as `settings.json.bak`, counts too."""
    return _is_login(path) or not _SETTINGS.isdisjoint(path.suffixes)


def files_with_secrets(agent: CodingAgent) -> Iterator[tuple[Path, list[str]]]:
    """Its log-in files, databases and settings as they are today, each with the secrets in it."""
    for place in map(Path, agent.state_paths().values()):
        with contextlib.suppress(OSError):
            for path in [*sorted(place.iterdir()), *_inner_logins(place)] if place.is_dir() else [place]:
                if secrets := _secrets_in(path):
                    yield path, secrets


def _inner_logins(place: Path) -> Iterator[Path]:
    """Those of other profiles, and in backups. The folders of history are too large to look through."""
    for folder in place.iterdir():
        if re.search("profile|account|backup|auth|secret|cred", folder.name):
            yield from filter(is_login_or_settings, [*folder.glob("*"), *folder.glob("*/*")])


def _secrets_in(path: Path) -> list[str]:
    if is_database(path):
        fields = list(login_fields(path))
        pairs = [pair for _, text in fields for pair in _ASSIGNMENT.findall(text)]
        pairs += [(column, text) for column, text in fields if not text.startswith(("{", "["))]
        return [value for name, value in pairs if len(value) >= SHORTEST_SECRET and _is_secret(name, value, True)]
    found = assignments(path) if is_login_or_settings(path) else []
    return [value for name, value in found if _is_secret(name, value, _is_login(path))]


def _is_secret(name: str, value: str, is_login: bool) -> bool:
    if is_secret_variable(value) and value.isupper():  # It names the variable that holds the key.
        return False
    if is_secret_field(name) or (name.isupper() and is_secret_variable(name)):
        return True
    return is_login and name in ("key", "token", "access", "refresh", "value")
