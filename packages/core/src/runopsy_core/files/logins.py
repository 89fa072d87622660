"""Where programs keep log-ins under the home folder, and what shows that a run has used one."""

import fnmatch
import functools
import re

from runopsy_core.files.exclusions import is_credential_file

_GIT_REMOTE = r"\bgit\b[^\n;&|]*\b(push|pull|fetch|clone|ls-remote|submodule)\b"
_AWS, _GOOGLE = (
    r"\b(aws|terraform|cdk|boto3|botocore)\b|amazonaws\.com",
    r"\b(gcloud|gsutil|bq|terraform)\b|googleapis\.com|google\.(auth|cloud)",
)
PLACES = {
    ".ssh": rf"\b(ssh|scp|sftp|rsync|ansible)\b|{_GIT_REMOTE}",
    ".gnupg": r"\b(gpg2?|pass|git (commit|tag))\b",
    ".aws": _AWS,
    ".azure": r"\baz\b|azure\.com|windows\.net",
    ".config/gcloud": _GOOGLE,
    ".kube/config": r"\b(kubectl|helm|kubernetes)\b",
    ".docker/config.json": r"\bdocker\b",
    ".config/gh/hosts.yml": rf"\bgh\b|{_GIT_REMOTE}",
    ".git-credentials": _GIT_REMOTE,
    ".config/git/credentials": _GIT_REMOTE,
    ".netrc": rf"--netrc|\b(wget|pip|uv)\b|{_GIT_REMOTE}",
    ".npmrc": r"\b(npm|npx|pnpm|yarn)\b",
    ".pypirc": r"\btwine\b",
    ".pgpass": r"\b(psql|pg_\w+|postgres(ql)?)\b",
    ".my.cnf": r"\b(mysql\w*|mariadb)\b",
    ".vault-token": r"\bvault\b",
    ".cargo/credentials.toml": r"\bcargo\b",
    ".terraform.d/credentials.tfrc.json": r"\bterraform\b",
    ".config/sops": r"\bsops\b",
    ".config/rclone": r"\brclone\b",
    ".cache/huggingface/token": r"huggingface|\btransformers\b",
    ".password-store": r"\bpass show\b",
    ".local/share/keyrings": r"\bsecret-tool\b",
    ".claude/.credentials.json": r"\bclaude\b",
    ".codex/auth.json": r"\bcodex\b",
    ".gemini/oauth_creds.json": r"\bgemini\b",
    ".local/share/opencode/auth.json": r"\bopencode\b",
}
"""A file or a folder -> what a command, an address or an import holds if it uses that."""
SEARCHED = ("*", ".*/*", ".config/*/*")
"""Where a credential file is also looked for by its name."""
_PUBLIC = ("*.pub", "known_hosts*", "pubring.*", "*cert*.pem", "ca*.pem")


@functools.cache
def _places() -> re.Pattern[str]:
    return re.compile(f"({'|'.join(map(re.escape, PLACES))})(/|$)")


def is_login(relative: str) -> bool:
    """For the path of a file, from the home folder on."""
    name = relative.rpartition("/")[2]
    is_listed = bool(_places().match(relative)) or is_credential_file(name)
    return is_listed and not any(fnmatch.fnmatch(name, pattern) for pattern in _PUBLIC)
