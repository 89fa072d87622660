"""Stands in for whoever gave a coding agent its prompts: a person at a terminal, or a program."""

import contextlib
import itertools
import json
import re
import socket
import sys
import threading
from collections.abc import Callable, Iterator

from runopsy_adapter.gateway import headless
from runopsy_adapter.gateway.coding_agents import split_command
from runopsy_adapter.wire import turns
from runopsy_adapter.wire.conversation import Json, as_text, embedded
from runopsy_adapter.wire.prompts import system_texts
from runopsy_core.errors import Refused
from runopsy_core.secrets.redaction import PLACEHOLDER, PLACEHOLDERS
from runopsy_replay.forks.owner.launch import Launch
from runopsy_replay.isolation.inner_network import InnerNetwork
from runopsy_replay.replaying.replayer import Replayer
from runopsy_replay.routing.sessions.framing import GO_ON
from runopsy_replay.routing.sessions.line import SessionLine, streams_prompts

_PORT = 28418
_REFUSAL = re.compile(
    r"(?!Exit code|Chunk ID).{0,200}(doesn't want to|[Pp]ermission|approval|rejected|was blocked)", re.DOTALL
)
_CLAUDE = ("-p", "--input-format", "stream-json", "--output-format", "stream-json", "--verbose")
_CLAUDE_ASKS = ("--replay-user-messages", "--permission-prompt-tool", "stdio")
_CODEX_KEEPS = ("-c", "--config", "--enable", "--disable", "-p", "--profile")


class Prompter:
    def __init__(self, launch: Launch, replayer: Replayer, line: SessionLine, hidden: Callable[[str], str]) -> None:
        """Makes `launch` start the agent by way of `headless`. `hidden` takes the provider's key out of a text."""
        self._replayer, self._source, self._line, self._hidden = replayer, replayer.source, line, hidden
        self._follows = launch.entry["kind"] == "command" and bool(launch.entry.get("follows"))
        program, words = split_command(launch.argv)
        if not program:
            raise Refused("A script started the agent, so it cannot be given its prompts; record the agent itself.")
        is_codex = self._source.coding_agent == "codex"
        argv, opening = self._codex(words) if is_codex else self._claude(words, launch.input or b"")
        self._order = headless.Order(
            agent=str(self._source.coding_agent),
            argv=[*program, *argv],
            refused=list(self._refused()),
            opening=opening,
            echoes=streams_prompts(self._source),
        )
        launch.argv, launch.input = [sys.executable, "-I", headless.__file__, str(_PORT)], None

    def _claude(self, words: list[str], piped: bytes) -> tuple[list[str], list[Json]]:
        first = [prompt.text for prompt in self._line.prompts[:1]]
        # Without an id, `--resume` would open a list to choose from.
        kept = [
            word
            for word, following in itertools.zip_longest(words, words[1:], fillvalue="-")
            if word not in first and not (word in ("-r", "--resume") and following.startswith("-"))
        ]
        lines = map(embedded, piped.decode(errors="replace").splitlines())
        opening = [it for it in lines if isinstance(it, dict) and it.get("request", {}).get("subtype") == "initialize"]
        # A program that gave no way of being asked had such calls denied, and so has its fork.
        is_unasked = streams_prompts(self._source) and not any("--permission-prompt-tool" in word for word in words)
        return [*kept, *_CLAUDE, *(_CLAUDE_ASKS[:1] if is_unasked else _CLAUDE_ASKS)], opening

    def _codex(self, words: list[str]) -> tuple[list[str], list[Json]]:
        kept = [word for word in words if word.partition("=")[0] in _CODEX_KEEPS and "=" in word]
        kept += [word for pair in itertools.pairwise(words) if pair[0] in _CODEX_KEEPS for word in pair]
        settings: Json = {"model": self._line.main[0].name} if self._line.main else {}
        told = "\n".join(text for step in self._line.main[:1] for text in system_texts(self._line.request(step).args))
        if mode := re.search(r"`sandbox_mode` is `([\w-]+)`", told):
            settings["sandbox"] = mode[1]
        if "Approval policy is currently never" in told:
            settings["approvalPolicy"] = "never"
        if folder := next((it for flag, it in itertools.pairwise(words) if flag in ("-C", "--cd")), None):
            settings["cwd"] = folder
        return [*kept, "app-server"], [settings]

    def _refused(self) -> Iterator[str]:
        for turn in turns.turns(step for step in self._source.steps if step.kind in ("model", "tool")):
            for use in (use for use in turn.uses if use.step):
                said = use.step and as_text(use.step.result)
                has_failed = use.step and (use.step.status == "error" or self._source.coding_agent == "codex")
                if has_failed and _REFUSAL.match(said or ""):
                    yield str(use.ask.id)

    def _prompts(self) -> Iterator[str]:
        line, replayer = self._line, self._replayer
        for prompt in line.prompts:
            is_past = prompt.step.index <= line.until
            if replayer.stop or not (is_past or self._follows):
                return
            has_left = replayer.source.kind != "import" and replayer.playhead.forked and replayer.spec.at is None
            if prompt.step.index > line.reached and (prompt.text or (is_past and not has_left)):
                # A session's file must not be able to ask for a secret, nor run one of the agent's own commands.
                text = self._hidden(PLACEHOLDERS.sub(PLACEHOLDER, prompt.text)) or GO_ON
                yield f" {text}" if text.startswith("/") else text

    def listen(self, network: InnerNetwork) -> None:
        threading.Thread(target=self._serve, args=(network.listen(("127.0.0.1", _PORT)),), daemon=True).start()

    def _serve(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError), listener.accept()[0] as connection, connection.makefile("rwb") as stream:
            answers = itertools.chain([self._order], self._prompts())
            while stream.readline():
                with self._replayer.lock:
                    answer = next(answers, None)
                stream.write(json.dumps(answer).encode() + b"\n")
                stream.flush()
