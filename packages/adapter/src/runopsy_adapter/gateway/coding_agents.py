"""What we know of the coding agents: where each keeps its state and its log-in, and how it runs headless."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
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
    takes_prompts: bool = False
    """Whether `headless` can give it one prompt after another."""

    def state_paths(self) -> dict[str, str]:
        """Each member of `state`, and where it is on this machine."""
        return {place: locate(place) for place in self.state}

    def reads_as_instructions(self, path: str) -> bool:
        """Whether an absolute path is of an instruction file in one of its own folders."""
        inside = (os.path.relpath(path, it) for it in self.state_paths().values() if path.startswith(f"{it}/"))
        return any(is_instruction_file(f".{self.name}/{relative}") for relative in inside)

    def settings(self, workspace: str | None = None) -> str:
        """The text of the user's settings, hooks included, and of a workspace's."""
        folders = [*self.state_paths().values(), *([f"{workspace}/.{self.name}"] if workspace else [])]
        files = (Path(folder, name) for folder in folders for name in _SETTINGS)
        return "\n".join(file.read_text(errors="replace") for file in files if file.is_file())


_SETTINGS = ("settings.json", "settings.local.json", "config.toml", "hooks.json")
_INSTRUCTIONS = re.compile(
    r"(.*/)?((CLAUDE|AGENTS|GEMINI|QWEN|SKILL)(\.\w+)?\.md|\.claude/projects/[^/]+/memory/.*"
    r"|\.(claude|codex|gemini|qwen|opencode|agents)/(skills?|rules|commands?|agents?)/.*)"
)
_OF_A_SESSION = re.compile(
    r"CLAUDECODE|AI_AGENT|CLAUDE_(PID|EFFORT|PROJECT_DIR|ENV_FILE)|GEMINI_CLI|QWEN_CODE|OPENCODE(_PID)?"
    r"|CLAUDE_CODE_((CHILD|SESSION|MESSAGING|STARTER|PERSONS)_\w+|ENTRYPOINT|EXECPATH|SSE_PORT)"
    r"|CODEX_((SESSION|THREAD|TOOL_CALL)_ID|SANDBOX\w*|CI|VERSION)"
)


def is_instruction_file(path: str) -> bool:
    return _INSTRUCTIONS.fullmatch(path) is not None


def is_of_a_session(variable: str) -> bool:
    """Whether a coding agent sets it for its commands. It ties a child to that session, which a fork cannot reach."""
    return _OF_A_SESSION.fullmatch(variable) is not None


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
        takes_prompts=True,
    ),
    CodingAgent(
        "codex",
        "@openai/codex",
        state=("$CODEX_HOME|~/.codex",),
        history=("/sessions/", "/archived_sessions/", "/history.jsonl", "/*.sqlite*"),
        headless=("exec", "e", "review"),
        resuming=("resume", "fork"),
        takes_prompts=True,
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
VERSION_NOTE = "agent_version"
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
AGENT_TELEMETRY = re.compile(r"http-intake\.logs\.(\w+\.)?datadoghq\.com|(.*\.)?(statsig\.com|growthbook\.io)")


def agent_named(word: str) -> CodingAgent | None:
    """By its program's name or path, or by its package."""
    name = os.path.basename(word).removesuffix(".js").removesuffix(".exe")
    return BY_NAME.get(name) or next((agent for agent in AGENTS if agent.package in word and " " not in word), None)


def split_command(argv: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words up to an agent's name, and its own. The first are none where a script starts it."""
    after = next((place + 1 for place, word in enumerate(argv) if agent_named(word) and " " not in word), 0)
    return list(argv[:after]), list(argv[after:])


def has_any(argv: Sequence[str], words: Sequence[str]) -> bool:
    return any(word.partition("=")[0] in words for word in argv[1:])
