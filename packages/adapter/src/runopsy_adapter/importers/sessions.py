"""The files in which Claude Code and Codex keep their sessions: how each began, and which are a project's."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from runopsy_adapter.wire.agent_requests import prompts_in
from runopsy_adapter.wire.conversation import MALFORMED, Json
from runopsy_adapter.wire.user_messages import user_texts

NOTE = "session"
_OPENING_LINES = 60
_MOST_FILES_OPENED = 500


class SessionStart(TypedDict):
    agent: str
    cwd: NotRequired[str]
    version: NotRequired[str]
    branch: NotRequired[str]
    commit: NotRequired[str]
    mode: NotRequired[str]
    instructions: NotRequired[str]
    """The text in which the agent gave the model its instruction files."""


def learn_start(start: SessionStart, line: Json) -> None:
    """Add what a line says of how the session began, unless an earlier one has said it."""
    meta = line["payload"] if line.get("type") == "session_meta" else {}
    git, attached = meta.get("git") or {}, line.get("attachment") or {}
    commits = attached.get("type") == "session_context" and re.search(r"Recent commits:\\n(\w+) ", json.dumps(attached))
    said = {
        "cwd": line.get("cwd") or meta.get("cwd"),
        "version": line.get("version") or meta.get("cli_version"),
        "branch": line.get("gitBranch") or git.get("branch"),
        "commit": commits[1] if commits else git.get("commit_hash"),
        "mode": line.get("permissionMode"),
    }
    if "instructions" not in start and (text := _instructions_in(line)):
        start["instructions"] = text
    for key, value in said.items():
        if value and isinstance(value, str) and value.isprintable():
            start.setdefault(key, value)  # type: ignore[misc]


def _instructions_in(line: Json) -> str | None:
    with contextlib.suppress(*MALFORMED):
        if line["type"] == "attachment":
            return str(line["rendered"][0]["content"]) if line["attachment"]["type"] == "instructions" else None
        texts = (it.text for it in user_texts({"input": [line["payload"]]}))
        return next((text for text in texts if text.startswith("# AGENTS.md instructions")), None)
    return None


class SessionFile(NamedTuple):
    path: Path
    agent: str
    modified: float
    prompt: str


def latest_sessions(project: Path, most: int) -> list[SessionFile]:
    """Those that ran in the project's folder, or below it; the newest first."""
    claude = Path(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude").expanduser()
    codex = Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser()
    named = re.sub(r"[^A-Za-z0-9]", "-", str(project))[:200]
    files = [(path, "claude") for path in claude.glob(f"projects/{named}*/*.jsonl") if path.name[:6] != "agent-"]
    files += [(path, "codex") for path in codex.glob("sessions/*/*/*/rollout-*.jsonl")]
    newest = sorted(((path.stat().st_mtime, path, agent) for path, agent in files if path.is_file()), reverse=True)
    found = (
        SessionFile(path, agent, modified, prompt)
        for modified, path, agent in newest[:_MOST_FILES_OPENED]
        if (prompt := _first_prompt(path, agent, project))
    )
    return list(itertools.islice(found, most))


def _first_prompt(path: Path, agent: str, project: Path) -> str | None:
    start = SessionStart(agent=agent)
    for line in _opening_lines(path):
        with contextlib.suppress(*MALFORMED):
            learn_start(start, line)
            if "cwd" in start and not Path(start["cwd"]).is_relative_to(project):
                return None
            if "cwd" in start and (said := prompts_in([line.get("message") or line.get("payload") or {}])):
                return said[-1]
    return None


def _opening_lines(path: Path) -> Iterator[Json]:
    with contextlib.suppress(OSError), path.open(encoding="utf-8-sig", errors="replace") as file:
        for text in itertools.islice(file, _OPENING_LINES):
            with contextlib.suppress(ValueError, RecursionError):
                yield json.loads(text)
