"""`scenario remote`: `play` on another machine through the user's own ssh, and then a second call for the result."""

import os
import shlex
from dataclasses import dataclass
from typing import IO, Any, Literal, cast

from pydantic import BaseModel, ConfigDict

from runopsy_core.errors import RunopsyError
from runopsy_core.processes.running import run_process, start_process
from runopsy_core.store.layout import check_version
from runopsy_replay.scenarios.attempts import AttemptResult
from runopsy_replay.scenarios.person import new_session_id

_SSH_FAILED, _NOT_FOUND = 255, 127


class _Fetched(BaseModel):
    """Another machine wrote it, and a wrong one would spoil every later table."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False, defer_build=True)

    version: int
    scenario: str
    scenario_version: str
    variant: str
    model: Literal["human"]
    outcome: Literal["passed", "failed", "unavailable", "broken"]
    reason: str
    seconds: float
    tokens: None
    cost: None
    transcript: list[Any]


class _Listing(BaseModel):
    model_config = ConfigDict(defer_build=True)

    results: list[_Fetched]


@dataclass(frozen=True)
class RemoteHost:
    host: str
    ssh: list[str]
    runopsy: str
    """A piece of a shell command, so that it may begin with `~`."""
    folder: str | None

    def play(self, scenario: str, variants: list[str], screen: IO[str]) -> AttemptResult:
        session = new_session_id()
        words = ["play", f"--session={session}", *(f"--variant={name}" for name in variants), "--", scenario]
        command = self._command("-t" if os.isatty(0) else "-T", words)
        with start_process(command, stdin=None, stdout=screen, start_new_session=False) as process:
            code = process.wait()
        if code == _NOT_FOUND:
            raise RunopsyError(f"{self.host} has no `{self.runopsy}`; install it there, or give its path in --runopsy.")
        if code == _SSH_FAILED:
            raise RunopsyError(
                f"ssh could not reach {self.host}, or lost it; check --host and --ssh. "
                "If the drill had begun, its result is in `runopsy scenario list --results` there."
            )
        if code not in (0, 1):
            raise RunopsyError(f"{self.host} did not play {scenario}; put right what it said above.")
        return self._fetch(session)

    def _command(self, terminal_flag: str, words: list[str]) -> list[str]:
        script = f"{self.runopsy} scenario {shlex.join(words)}"
        if self.folder:
            script = f"cd -- {shlex.quote(self.folder.removeprefix('~/'))} || exit 2; {script}"
        return [*self.ssh, terminal_flag, "--", self.host, script]

    def _fetch(self, session: str) -> AttemptResult:
        words = ["list", "--results", f"--session={session}", "--json"]
        # In the foreground, where ssh can ask for a password.
        answer = run_process(self._command("-T", words), stdin=b"", foreground=True).stdout
        try:
            # A login script may have printed something first.
            (result,) = _Listing.model_validate_json(answer[answer.find('{"table"') :]).results
        except ValueError:
            raise RunopsyError(
                f"{self.host} gave no result; look for it there with `runopsy scenario {shlex.join(words)}`."
            ) from None
        check_version(result.version, f"The result from {self.host}")
        return cast(AttemptResult, result.model_dump())
