"""Keeps the provider's key out of a gateway fork's sandbox. The agent gets a placeholder in its place."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from runopsy_adapter.gateway import coding_agents, login_databases
from runopsy_adapter.gateway.logins import assignments, files_with_secrets, is_provider_key
from runopsy_core.secrets.redaction import SHORTEST_SECRET, Redactor

_SHELL_FILES = (
    *(".bashrc", ".bash_profile", ".bash_history", ".profile", ".zshrc", ".zshenv", ".zprofile", ".zsh_history"),
    *(".env", ".envrc", ".config/fish/config.fish"),
)
_KIND_OF_KEY = re.compile(r"eyJ[\w-]+\.[\w-]+\.|sk-(?:ant-[a-z]+\d\d-)?|ya29\.")
"""The part that an agent reads: a JWT's claims, without their signature, or a prefix."""
_MARK = "runopsyplaceholder"


class ProviderKeys:
    def __init__(self, variables: Iterable[str], workspace_files: Iterable[Path], redactor: Redactor) -> None:
        """`variables` held a key in the recording. Every agent's log-in is hidden, whichever one is forked."""
        self._redactor = redactor
        self._placeholders: dict[str, str] = {}
        self._databases: set[Path] = set()
        named = set(variables)
        self.home_files = [Path.home() / name for name in _SHELL_FILES]
        pairs = [pair for path in (*self.home_files, *workspace_files) for pair in assignments(path)]
        for name, value in (*os.environ.items(), *pairs):
            if name in named or is_provider_key(name):
                self._learn(value)
        for agent in coding_agents.AGENTS:
            for path, secrets in files_with_secrets(agent):
                self.home_files.append(path)
                if login_databases.is_database(path):
                    self._databases.add(path)
                    self.home_files += filter(Path.exists, self._journals_of(path))
                for secret in secrets:
                    self._learn(secret)

    @staticmethod
    def _journals_of(database: Path) -> list[Path]:
        return [Path(f"{database}{ending}") for ending in login_databases.JOURNALS]

    def _learn(self, secret: str) -> None:
        if len(secret) >= SHORTEST_SECRET and secret not in self._placeholders and not os.path.exists(secret):
            kind = _KIND_OF_KEY.match(secret)
            self._placeholders[secret] = f"{kind[0] if kind else ''}{_MARK}{len(self._placeholders):06}"
            self._redactor.learn(secret)

    def hidden(self, text: str) -> str:
        for secret in sorted(self._placeholders, key=len, reverse=True):
            text = text.replace(secret, self._placeholders[secret])
        return text

    def hidden_variables(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {name: self.hidden(value) for name, value in environment.items()}

    def hidden_file(self, path: Path) -> bytes | None:
        """None if the file holds no key."""
        if path in self._databases:
            return login_databases.only_logins(path, self.hidden)
        if any(path in self._journals_of(database) for database in self._databases):
            return b""
        try:
            text = path.read_bytes().decode(errors="surrogateescape")
        except OSError:
            return None
        hidden = self.hidden(text)
        return hidden.encode(errors="surrogateescape") if hidden != text else None

    def is_placeholder(self, text: str) -> bool:
        return _MARK in text

    def revealed(self, text: str) -> str:
        for secret, placeholder in self._placeholders.items() if _MARK in text else ():
            text = text.replace(placeholder, secret)
        return text
