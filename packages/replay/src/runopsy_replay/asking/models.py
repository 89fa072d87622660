"""Asks a model. The HTTP seam records each request as a model step, as it would an agent's."""

import functools
import importlib
import importlib.util
import tempfile
from pathlib import Path
from typing import Any

from runopsy_adapter import calls
from runopsy_core.errors import RunopsyError, needs_extra
from runopsy_core.processes.running import run_process
from runopsy_core.secrets.redaction import Redactor
from runopsy_replay.asking.credentials import NO_MODEL, Access, find_access
from runopsy_replay.operations.stages import stage

MAX_REPLY_TOKENS = 16_000
Messages = list[dict[str, str]]
_AGENT_COMMANDS = {
    "claude": ("claude", "--print", "--tools", "", "--strict-mcp-config"),
    "codex": ("codex", "exec", "--sandbox", "read-only", "--skip-git-repo-check"),
}
"""Each reads the prompt from standard input, and may change no file."""


class Unavailable(Exception):
    """The model cannot be asked for now."""


def check_client(access: Access) -> None:
    if not access.is_local_agent and importlib.util.find_spec(access.client) is None:
        raise RunopsyError(needs_extra("Asking a model", "fix"))


def api_access(folder: Path, model: str, redactor: Redactor) -> Access:
    """The way to a provider, for a single question."""
    if (access := find_access(folder, model, redactor, local_agents=False)) is None:
        raise RunopsyError(f"{NO_MODEL}.")
    return access


class AskedModel:
    def __init__(self, access: Access | None, redactor: Redactor, timeout: float) -> None:
        self._access, self._redactor, self._timeout = access, redactor, timeout
        self.tokens = (0, 0)
        """What its provider has counted so far: input, then output."""

    def ask(self, system: str, messages: Messages) -> str:
        """The reply, redacted as a reused one would be."""
        if (access := self._access) is None:
            raise Unavailable(f"{NO_MODEL}.")
        messages = self._redactor.tree(messages)
        if access.is_local_agent:
            prompt = "\n\n".join([system, *(f"[{message['role']}]\n{message['content']}" for message in messages)])
            reply = stage(
                "ask_agent", "read", self._ask_agent, program=access.client, model=access.model, prompt=prompt
            )
        else:
            reply = self._ask_api(access, system, messages)
        return self._redactor.text(reply)

    @functools.cached_property
    def _library(self) -> tuple[Any, Any]:
        assert self._access is not None
        with calls.unrecorded():
            library = importlib.import_module(self._access.client)
            kind = library.OpenAI if self._access.client == "openai" else library.Anthropic
            return library, kind(api_key=self._access.key, base_url=self._access.url, timeout=self._timeout)

    def _ask_api(self, access: Access, system: str, messages: Messages) -> str:
        library, client = self._library
        try:
            if access.client == "anthropic":
                reply = client.messages.create(
                    model=access.model, system=system, messages=messages, max_tokens=MAX_REPLY_TOKENS
                )
                self._count(reply.usage, "input_tokens", "output_tokens")
                return "".join(block.text for block in reply.content if block.type == "text")
            reply = client.chat.completions.create(
                model=access.model,
                messages=[{"role": "system", "content": system}, *messages],
                max_completion_tokens=MAX_REPLY_TOKENS,
            )
            self._count(reply.usage, "prompt_tokens", "completion_tokens")
            return str(reply.choices[0].message.content or "")
        except library.APIStatusError as error:
            raise self._refusal(access, error.status_code, error.message) from None
        except library.APIConnectionError as error:
            raise Unavailable(f"Could not reach {access} ({error.message.rstrip('.').lower()}).") from None
        except (library.APIError, AttributeError, IndexError, TypeError, ValueError):
            raise RunopsyError(f"The answer of {access} is not a model's reply; check the base URL.") from None

    def _count(self, usage: object, read: str, written: str) -> None:
        self.tokens = (
            self.tokens[0] + (getattr(usage, read, 0) or 0),
            self.tokens[1] + (getattr(usage, written, 0) or 0),
        )

    def _refusal(self, access: Access, status: int, message: str) -> Exception:
        said = " ".join(self._redactor.text(message).split())[:200]
        if status in (401, 403):
            return RunopsyError(
                f"The provider refused {access.setting} from {access.origin} ({status}); "
                "correct it and run the same command, which resumes."
            )
        if status == 402 or (status == 400 and "credit" in said.lower()):
            return Unavailable(f"The account behind {access.setting} is out of credit ({status}).")
        if status == 429:
            return Unavailable(f"The account behind {access.setting} is over its rate limit or quota (429).")
        if status >= 500:
            return Unavailable(f"The provider is unavailable ({status}).")
        return RunopsyError(f"The provider refused {access.model} ({said}); check `model` in [fix], or --model.")

    def _ask_agent(self, program: str, model: str, prompt: str) -> str:
        argv = [*_AGENT_COMMANDS[program], *(["--model", model] if model else [])]
        with calls.unrecorded(), tempfile.TemporaryDirectory() as empty:
            ended = run_process(argv, cwd=empty, stdin=prompt.encode(), timeout=self._timeout, capture_errors=True)
        if ended.exit_code:
            said = " ".join(self._redactor.text(ended.stderr or ended.stdout).split())[-200:]
            raise Unavailable(f"`{program}` {'ran out of time' if ended.timed_out else f'failed ({said})'}.")
        return ended.stdout
