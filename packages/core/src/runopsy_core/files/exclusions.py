"""Which files of a workspace a checkpoint leaves out."""

import fnmatch
import functools
import os
import re
from collections.abc import Iterable
from typing import Any

from runopsy_core.own_imports import own_module

CACHES = frozenset(
    {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".runopsy", "runopsy-datasets"}
)
"""Neither kept nor lent to a fork."""

_CREDENTIAL_FILES = (
    *(".env", ".env.*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc", ".pgpass", ".git-credentials"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "*.jks", "*.keystore", "*.tfvars", "*.tfstate", "kubeconfig"),
    *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "credentials", "credentials.json", "token.json"),
    *("secrets.toml", "secrets.json", "secrets.y*ml", "service*account*.json", "client_secret*.json"),
    *(".my.cnf", ".vault-token", ".msmtprc", ".s3cfg", ".boto", ".authinfo", ".htpasswd", "*.kdbx"),
    *(".credentials.json", "cookies.txt", "*passwords.csv", "logins.csv"),
    *(".ssh", ".aws", ".gnupg", ".kube"),
)
_TEMPLATES = (".example", ".sample", ".template")


@functools.cache
def _credential_pattern() -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, _CREDENTIAL_FILES)), re.IGNORECASE)


def is_credential_file(name: str) -> bool:
    return bool(_credential_pattern().match(name)) and not name.endswith(_TEMPLATES)


def is_environment(path: str) -> bool:
    """A folder of installed packages: large, and only ever lent."""
    return path.endswith("/node_modules") or any(
        os.access(f"{path}/{mark}", os.F_OK) for mark in ("pyvenv.cfg", "conda-meta")
    )


def is_git_packs(relative: str) -> bool:
    """Packs are large, may hold committed secrets, and never lose history: today's serve as well."""
    return relative.endswith("/objects/pack") and is_of_git(relative)


@functools.lru_cache(256)
def _compile(lines: tuple[str, ...]) -> Any:
    pathspec = own_module("pathspec")

    def valid(line: str) -> bool:
        try:
            pathspec.GitIgnoreSpec.from_lines([line])
        except (ValueError, re.error):
            return False  # git skips such a line too.
        return True

    return pathspec.GitIgnoreSpec.from_lines(filter(valid, lines))


class IgnoreRules:
    """The ignore patterns in force in one folder, innermost last."""

    def __init__(self, layers: tuple[tuple[str, tuple[str, ...]], ...] = ()) -> None:
        self.layers = layers

    def extended(self, prefix: str, lines: Iterable[str]) -> "IgnoreRules":
        kept = tuple(line for line in lines if line.strip() and not line.startswith("#"))
        return IgnoreRules((*self.layers, (prefix, kept))) if kept else self

    def with_file(self, prefix: str, path: str) -> "IgnoreRules":
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                return self.extended(prefix, file.read().splitlines())
        except OSError:
            return self

    def ignores(self, relative: str) -> bool:
        """`relative` ends with a slash for a folder."""
        for prefix, lines in reversed(self.layers):
            verdict = _compile(lines).check_file(relative[len(prefix) :]).include
            if verdict is not None:
                return bool(verdict)
        return False


def is_of_git(path: str) -> bool:
    """Whether a relative path is a `.git`, or lies in one."""
    return ".git" in path.split("/")
