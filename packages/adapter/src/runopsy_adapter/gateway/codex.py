"""The flags without which some of Codex's requests would avoid the gateway."""

import contextlib
import itertools
import json
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from runopsy_adapter.gateway.coding_agents import BY_NAME, has_any, split_command
from runopsy_core.processes.running import run_process

_NO_SERVER = "--no-daemon"


def without_shared_server(argv: Sequence[str]) -> Sequence[str]:
    """Interactive Codex has one server make the requests of all its sessions, and leaves that running.

    One that was there before would avoid the gateway, and one that began now would keep its address for ever.
    """
    program, words = split_command(argv)
    if not program or has_any(argv, [_NO_SERVER, "--remote"]):
        return argv
    has_flag = _NO_SERVER in run_process([*program, "--help"], capture_errors=True, timeout=60).stdout
    return [*program, _NO_SERVER, *words] if has_flag else argv


def leading_mcp_servers(argv: Sequence[str], folder: str, variables: Iterable[str]) -> list[str]:
    """Codex starts an MCP server with only the variables that its settings name, so these are added to them."""
    program, words = split_command(argv)
    names, flags = list(variables), []
    for name, server in _servers(words, folder).items() if program and names else ():
        if "command" in server and all(isinstance(it, str) for it in server.get("env_vars", ())):
            flags += ["-c", f"mcp_servers.{name}.env_vars={json.dumps([*server.get('env_vars', ()), *names])}"]
    end = list(argv).index("--", len(program)) if "--" in words else len(argv)
    return [*argv[:end], *flags, *argv[end:]]


def _servers(words: list[str], folder: str) -> dict[str, dict[str, Any]]:
    def read(path: Path) -> str:
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""

    (home,) = BY_NAME["codex"].state_paths().values()
    texts = [own := read(Path(home, "config.toml"))]
    # Codex reads a project's settings only if it is trusted, and rejects a flag for a server that it does not know.
    trusted = [path for path, it in _table(own, "projects").items() if it.get("trust_level") == "trusted"]
    texts += [read(Path(path, ".codex/config.toml")) for path in trusted if Path(folder).is_relative_to(path)]
    texts = [] if "--ignore-user-config" in words else texts
    texts += [text for flag, text in itertools.pairwise(words) if flag in ("-c", "--config")]
    servers: dict[str, dict[str, Any]] = {}
    for name, server in (pair for text in texts for pair in _table(text, "mcp_servers").items() if "." not in pair[0]):
        servers.setdefault(name, {}).update(server)
    return servers


def _table(text: str, name: str) -> dict[str, dict[str, Any]]:
    with contextlib.suppress(tomllib.TOMLDecodeError):
        key, _, value = text.partition("=")
        is_bare = key.endswith(".command") and "\n" not in text and value[:1] not in "\"'"  # As a flag may give it.
        table = tomllib.loads(f"{key}={json.dumps(value)}" if is_bare else text).get(name)
        return {key: it for key, it in table.items() if isinstance(it, dict)} if isinstance(table, dict) else {}
    return {}
