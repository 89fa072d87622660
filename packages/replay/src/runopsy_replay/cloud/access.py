"""Where a repository's API is, and the token for it."""

import os
import re
import shutil
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import run_process
from runopsy_replay.cloud.repository import Repository
from runopsy_replay.git import run_git

_ADDRESS = re.compile(
    r"(?:https?://(?:[^/]*@)?(?P<web>[^/@]+)/|ssh://(?:[^/]*@)?(?P<ssh>[^/:@]+)(?::\d+)?/"
    r"|(?:[^/@]*@)?(?P<scp>[^/:@]+):/?)(?P<name>[\w.-]+/[\w.-]+?)(?:\.git)?/?"
)
_NO_PROMPTS = {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": "", "GCM_INTERACTIVE": "never"}


class RemoteRepository(NamedTuple):
    host: str
    name: str
    """OWNER/REPO."""

    @property
    def is_hosted(self) -> bool:
        """By GitHub, as against an Enterprise Server."""
        return self.host == "github.com" or self.host.endswith(".ghe.com")

    @property
    def api(self) -> str:
        """Never from runopsy.toml: a file in a cloned repository must not choose where the token goes."""
        api = os.environ.get("GITHUB_API_URL") or (
            f"https://api.{self.host}" if self.is_hosted else f"https://{self.host}/api/v3"
        )
        parts = urlsplit(api)
        if parts.scheme != "https" and parts.hostname not in ("127.0.0.1", "::1", "localhost"):
            raise RunopsyError("GITHUB_API_URL must begin with https://, since the token is sent there.")
        return api.rstrip("/")


def locate(repository: Repository) -> RemoteRepository:
    match = _ADDRESS.fullmatch(repository.address)
    host = (match["web"] or match["ssh"] or match["scp"]).lower() if match else os.environ.get("GH_HOST", "github.com")
    host = "github.com" if host.endswith(".github.com") else host
    if named := re.fullmatch(r"(?:([^/]+)/)?([\w.-]+/[\w.-]+)", os.environ.get("GH_REPO", "")):
        return RemoteRepository(named[1] or host, named[2])
    if match is None:
        raise RunopsyError(
            f"The remote {repository.remote!r} does not look like a GitHub repository; "
            "choose another with --remote, or set GH_REPO=[HOST/]OWNER/REPO."
        )
    return RemoteRepository(host, match["name"])


def _tokens(place: RemoteRepository, repository: Repository) -> Iterator[str]:
    env = os.environ
    if not place.is_hosted:
        yield env.get("GH_ENTERPRISE_TOKEN", "")
    # The remote may be no GitHub at all, and must not get a token that was meant for github.com.
    if place.is_hosted or env.get("GH_HOST") == place.host or env.get("GITHUB_API_URL"):
        yield from (env.get(name, "") for name in ("GH_TOKEN", "GITHUB_TOKEN"))
    if shutil.which("gh"):
        said = run_process(["gh", "auth", "token", "--hostname", place.host], capture_errors=True, timeout=30)
        yield "" if said.exit_code else said.stdout
    question = f"protocol=https\nhost={place.host}\npath={place.name}.git\n\n".encode()
    said = run_git(repository.root, "credential", "fill", env=_NO_PROMPTS, given=question, timeout=30)
    yield from re.findall(r"^password=(.*)", said.stdout, re.MULTILINE)


def find_token(place: RemoteRepository, repository: Repository) -> str:
    token = next(filter(None, map(str.strip, _tokens(place, repository))), None)
    if token is None:
        variable = "GH_TOKEN" if place.is_hosted else f"GH_TOKEN and GH_HOST={place.host}"
        raise RunopsyError(f"There is no token for {place.host}; set {variable}, or run `gh auth login`.")
    if not re.fullmatch(r"[!-~]+", token):
        raise RunopsyError(f"The token for {place.host} holds a space or another odd character; copy it again.")
    return token
