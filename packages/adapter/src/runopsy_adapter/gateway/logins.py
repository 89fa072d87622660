"""Finds the credentials in a coding agent's files, and in the variables that lead to a provider."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from runopsy_adapter.gateway.coding_agents import CodingAgent
from runopsy_core.secrets.redaction import SHORTEST_SECRET, is_secret_field, is_secret_variable

PROVIDERS = (
    "ANTHROPIC|CLAUDE|OPENAI|CODEX|GEMINI|GOOGLE_(?:GENERATIVE_AI|GEMINI|VERTEX|API)|OPENROUTER|DASHSCOPE|QWEN|MISTRAL"
    "|GROQ|DEEPSEEK|XAI|TOGETHER|FIREWORKS|COHERE|CEREBRAS|OLLAMA|AI_GATEWAY|BEDROCK|LITELLM|LLM"
)
_ASSIGNMENT = re.compile(r"""([A-Za-z_][\w-]*)["']?[ \t]*[:=][ \t]*["']?(?:Bearer )?([\w.~+/=:-]+)""")
_SETTINGS = (".json", ".jsonc", ".toml")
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


def is_login_or_settings(agent: CodingAgent, path: Path) -> bool:
    return path.name in agent.logins or path.suffix in _SETTINGS


def files_with_secrets(agent: CodingAgent) -> Iterator[tuple[Path, list[str]]]:
    """Its log-in files and settings as they are today, each with the secrets in it."""
    for place in map(Path, agent.state_paths().values()):
        with contextlib.suppress(OSError):
            for path in sorted(place.iterdir()) if place.is_dir() else [place]:
                if is_login_or_settings(agent, path):
                    is_login = path.name in agent.logins
                    secrets = [value for name, value in assignments(path) if _is_secret(name, value, is_login)]
                    if secrets:
                        yield path, secrets


def _is_secret(name: str, value: str, is_login: bool) -> bool:
    if is_secret_variable(value) and value.isupper():  # It names the variable that holds the key.
        return False
    if is_secret_field(name) or (name.isupper() and is_secret_variable(name)):
        return True
    return is_login and name in ("key", "token", "access", "refresh")
