"""Drives Claude Code and Codex as a person does: at a terminal, with one prompt after another."""

import json
import shutil
import sys
import time
from pathlib import Path

import pexpect

from tests.agents.coding import KEY

INTERACTIVE = {
    "claude": ["claude", "--allowedTools", "Bash", "--permission-mode", "acceptEdits"],
    "codex": ["codex", "-s", "danger-full-access"],
}
_READY = {"claude": "\u276f".encode(), "codex": b"GPT-5.5"}
_TERMINAL_ANSWERS = {b"\x1b[6n": "\x1b[1;1R", b"\x1b[c": "\x1b[?62c"}


def items_of(request):
    return request.get("messages") or request["input"]


class Script:
    """A model that makes a list of moves for each prompt. A move may be a function of the request's text."""

    def __init__(self, cli, moves):
        self.cli, self.moves, self.requests, self.answered = cli, moves, [], 0

    def __call__(self, request):
        if not any(tool.get("name") == self.cli.shell_tool for tool in request.get("tools", ())):
            return '{"title": "Orders"}'
        self.requests.append(request)
        texts = [json.dumps(item) for item in items_of(request)]
        place, prompt = max((place, it) for it in self.moves for place, text in enumerate(texts) if it in text)
        made = sum(text.count('"tool_result"') + text.count('_call_output"') for text in texts[place + 1 :])
        move = self.moves[prompt][min(made, len(self.moves[prompt]) - 1)]
        move = move(json.dumps(request)) if callable(move) else move
        self.answered += isinstance(move, str)
        return move if isinstance(move, str) else [move]


def settle(project, name):
    """Answer the questions of a first run."""
    home = Path(project.env["HOME"])
    project.env["CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL"] = "1"
    if name == "claude":
        settled = {"hasCompletedOnboarding": True, "customApiKeyResponses": {"approved": [KEY[-20:]]}}
        settled["projects"] = {str(project.folder): {"hasTrustDialogAccepted": True}}
        (home / ".claude.json").write_text(json.dumps(settled))
    elif "trust_level" not in (settings := home / ".codex/config.toml").read_text():
        trust = f'\n[projects."{project.folder}"]\ntrust_level = "trusted"\n'
        settings.write_text('notice.model_migrations."gpt-5.5" = "gpt-6-sol"\n' + settings.read_text() + trust)


def type_into(project, name, prompts, *, recorded=True, argv=None, script=None):
    """A function is something that the user does meanwhile. A pair is keys, and what the screen then shows."""
    settle(project, name)
    plain = INTERACTIVE[name] + ["--no-daemon"] * (name == "codex" and not recorded)
    argv, script, screen = argv or plain, script or project.world.brain, bytearray()
    argv = [sys.executable, "-m", "runopsy_replay", "record", "--", *argv] if recorded else argv
    program, env = shutil.which(argv[0], path=project.env["PATH"]), project.env | {"TERM": "xterm-256color"}
    terminal = pexpect.spawn(program, argv[1:], cwd=project.folder, env=env, dimensions=(40, 140))

    def watch(until=lambda: False, seconds=90):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not until() and not terminal.eof():
            try:
                screen.extend(shown := terminal.read_nonblocking(1 << 16, 0.1))
            except (pexpect.TIMEOUT, pexpect.EOF):
                continue
            for question in filter(shown.count, _TERMINAL_ANSWERS):
                terminal.send(_TERMINAL_ANSWERS[question])
        return until()

    try:
        assert watch(lambda: _READY[name] in screen), screen[-2000:]
        for prompt in [*prompts, "/exit"]:
            watch(seconds=1.5)
            if callable(prompt):
                prompt()
                continue
            keys, shown = prompt if isinstance(prompt, tuple) else (prompt, None)
            before = script.answered
            screen.clear()
            terminal.send(keys)
            watch(seconds=1)  # Keys that come too fast are taken for a paste.
            terminal.send("\r" * (len(keys) > 1))

            def is_done(before=before, shown=shown):
                return script.answered > before or terminal.eof() if shown is None else shown.encode() in screen

            assert watch(is_done, 40), screen[-2000:]
    finally:
        terminal.close(force=True)


def session_file(project, name):
    pattern = {"claude": ".claude/projects/*/*.jsonl", "codex": ".codex/sessions/*/*/*/*.jsonl"}[name]
    return max(Path(project.env["HOME"]).glob(pattern), key=lambda path: path.stat().st_mtime)
