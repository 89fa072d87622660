"""What we know of the coding agents: where each keeps its state and its log-in, and how it runs headless."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple


class CodingAgent(NamedTuple):
    name: str
    package: str
    state: tuple[str, ...]
    """Its folders and files. `$NAME|PATH` is the variable if that is set, and else the path."""
    history: tuple[str, ...]
    """Patterns for what it keeps of other sessions."""
    headless: tuple[str, ...]
    """The first is the usual one."""
    resuming: tuple[str, ...]

    def state_paths(self) -> dict[str, str]:
        """Each member of `state`, and where it is on this machine."""
        return {place: locate(place) for place in self.state}


def locate(place: str) -> str:
    first = place.partition("|")[0]
    variable = re.match(r"\$(\w+)", first)
    chosen = first if variable and os.environ.get(variable[1]) else place.rpartition("|")[2]
    return os.path.realpath(os.path.expanduser(os.path.expandvars(chosen)))


LOGINS = (*(f"*{word}*.json*" for word in ("auth", "cred", "token", "account", "secret")), ".env*", "*.age", "*.pem")
"""Names of the files in an agent's folders that hold a log-in, or a copy of one."""
AGENTS = (
    CodingAgent(
        "claude",
        "@anthropic-ai/claude-code",
        state=("$CLAUDE_CONFIG_DIR|~/.claude", "~/.claude.json"),
        history=("/projects/*/*", "!/projects/*/memory/", "/history.jsonl", "/file-history/", "/todos/", "/plans/"),
        headless=("-p", "--print"),
        resuming=("-c", "--continue", "-r", "--resume"),
    ),
    CodingAgent(
        "codex",
        "@openai/codex",
        state=("$CODEX_HOME|~/.codex",),
        history=("/sessions/", "/archived_sessions/", "/history.jsonl", "/*.sqlite*"),
        headless=("exec", "e", "review"),
        resuming=("resume", "fork"),
    ),
    CodingAgent(
        "gemini",
        "@google/gemini-cli",
        state=("$GEMINI_CLI_HOME/.gemini|~/.gemini",),
        history=("/tmp/*/chats/", "/tmp/*/logs.json", "/history/"),
        headless=("-p", "--prompt"),
        resuming=("-r", "--resume"),
    ),
    CodingAgent(
        "qwen",
        "@qwen-code/qwen-code",
        state=("$QWEN_HOME|~/.qwen",),
        history=("/projects/*/chats/", "/tmp/*/logs.json", "/history/", "/todos/"),
        headless=("-p", "--prompt"),
        resuming=("-c", "--continue", "-r", "--resume"),
    ),
    CodingAgent(
        "opencode",
        "opencode-ai",
        state=(
            "$XDG_CONFIG_HOME/opencode|~/.config/opencode",
            "$XDG_DATA_HOME/opencode|~/.local/share/opencode",
            "$XDG_STATE_HOME/opencode|~/.local/state/opencode",
        ),
        history=("/storage/", "/snapshot/", "/tool-output/", "/opencode*.db*", "/prompt-history.jsonl"),
        headless=("run",),
        resuming=("-c", "--continue", "-s", "--session"),
    ),
)
BY_NAME = {agent.name: agent for agent in AGENTS}
SCRATCH = (
    "/log/",
    "/debug/",
    "/shell[-_]snapshots/",
    "/session-env/",
    "/backups/",
    "/ide/",
    "/.tmp/",
    "*.lock",
    "/locks/",
)
"""Neither kept nor lent: logs, and what belongs to a process that is running."""
INSTALLED = ("/plugins/", "/extensions/", "/local/", "/bin/", "/packages/", "/cache/", "/downloads/", "/tmp/bin/")
"""Too large to keep, so a fork borrows today's."""
VENDOR_HOSTS = re.compile(
    r"(.*\.)?(anthropic\.com|claude\.(ai|com)|openai\.com|chatgpt\.com|models\.dev|opencode\.ai|qwen\.ai)"
)


def agent_named(word: str) -> CodingAgent | None:
    """By its program's name or path, or by its package."""
    name = os.path.basename(word).removesuffix(".js").removesuffix(".exe")
    return BY_NAME.get(name) or next((agent for agent in AGENTS if agent.package in word and " " not in word), None)


def has_any(argv: Sequence[str], words: Sequence[str]) -> bool:
    return any(word.partition("=")[0] in words for word in argv[1:])
