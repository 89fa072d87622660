"""Finds a way to a model: an explicit key, then a gateway, then a local agent that is logged in."""

import contextlib
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import run_process
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.user_files import read_variables

KEY_FILE = ".env.runopsy"
NO_MODEL = (
    f"No model is set up: put OPENAI_API_KEY, ANTHROPIC_API_KEY or AI_GATEWAY_API_KEY in the environment or {KEY_FILE}"
)
_GATEWAY = ("openai", "AI_GATEWAY_BASE_URL", "https://ai-gateway.vercel.sh/v1", "openai/gpt-5")
_KEYS = {
    "OPENAI_API_KEY": ("openai", "OPENAI_BASE_URL", "https://api.openai.com/v1", "gpt-5"),
    "ANTHROPIC_API_KEY": ("anthropic", "ANTHROPIC_BASE_URL", "https://api.anthropic.com", "claude-sonnet-4-5"),
    "AI_GATEWAY_API_KEY": _GATEWAY,
    "VERCEL_OIDC_TOKEN": _GATEWAY,
}
"""A setting -> the client library, the setting for its base URL, the default URL, and the default model."""
_LOGIN_CHECKS = {"claude": ("auth", "status"), "codex": ("login", "status")}


@dataclass(frozen=True)
class Access:
    client: str
    """`openai`, `anthropic`, or the name of a local agent's program."""
    model: str
    setting: str = ""
    origin: str = ""
    url: str = ""
    key: str = field(default="", repr=False)

    @property
    def is_local_agent(self) -> bool:
        return self.client in _LOGIN_CHECKS

    def __str__(self) -> str:
        if self.is_local_agent:
            return f"{self.model or 'the default model'} through the local `{self.client}` program"
        return f"{self.model} at {urlsplit(self.url).netloc.rpartition('@')[2]}, with {self.setting} from {self.origin}"


def find_access(folder: Path, model: str, redactor: Redactor, *, local_agents: bool = True) -> Access | None:
    filed = read_variables(folder / KEY_FILE) if (folder / KEY_FILE).is_file() else {}
    redactor.learn_environment(filed)
    claude_first = ["ANTHROPIC_API_KEY"] if model.lower().startswith("claude") else []
    for setting in (*claude_first, *_KEYS):
        client, url_setting, url, default = _KEYS[setting]
        # A key from the environment never goes to an address from the file, which may have come with the clone.
        for origin, given in (("the environment", dict(os.environ)), (KEY_FILE, {**os.environ, **filed})):
            if key := given.get(setting, "").strip():
                if not (key.isascii() and key.isprintable()):
                    raise RunopsyError(f"{setting} in {origin} has characters that no key has; paste it again.")
                return Access(client, model or default, setting, origin, given.get(url_setting) or url, key)
    for program, words in _LOGIN_CHECKS.items() if local_agents else ():
        with contextlib.suppress(RunopsyError):
            if shutil.which(program) and not run_process([program, *words], capture_errors=True, timeout=20).exit_code:
                return Access(program, model)
    return None
