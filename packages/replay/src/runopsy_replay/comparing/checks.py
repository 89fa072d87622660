"""Whether a finished run passed, or why it cannot be said."""

import contextlib
import inspect
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from runopsy_adapter import wire
from runopsy_core.errors import RunopsyError
from runopsy_core.files.restore import changes_before, entries_before
from runopsy_core.files.scratch import scratch_folder
from runopsy_core.processes.running import run_process
from runopsy_core.run.identity import canonical, fingerprint
from runopsy_core.run.model import Step
from runopsy_core.store.layout import STORE_VARIABLE
from runopsy_core.store.runs import Run, Store
from runopsy_core.values.trees import error_text
from runopsy_replay.comparing.checked_files import CheckedFiles, checked_files
from runopsy_replay.comparing.judge_checks import Question, opinion_words, question_of
from runopsy_replay.isolation import bubblewrap
from runopsy_replay.isolation.access import Access, paths_in
from runopsy_replay.planning.result_words import show_result
from runopsy_replay.text.terminal import clean

CheckFunction = Callable[[Run, Path | None], object]
Check = str | CheckFunction

functions: dict[str, CheckFunction] = {}
"""By plan id. A plan is data, so it holds only the name of a function."""
_DEFAULT_TIMEOUT = 600
_OWN_FAULT = (400, 413, 422)
"""Statuses with which a provider that is there rejects what the agent sent."""
_NO_PROGRAM = re.compile(r"^/bin/sh: (?:.*: )?([^\s/]+): (?:command )?not found$")
"""Not one named by its path: the agent may have failed to make that."""
_NO_SCRIPT = re.compile(r"can't open file|cannot open")
_SCRIPT_SUFFIXES = (".py", ".sh", ".js", ".mjs", ".cjs", ".ts", ".rb")


class Judgement(NamedTuple):
    outcome: str
    detail: str = ""
    tokens: tuple[int, int] | None = None
    """What a model's opinion took, input and output, if one was asked."""


def describe(check: Check | None) -> tuple[str | None, bool]:
    """What a plan holds of a check, and whether it is a function."""
    if check is None or (isinstance(check, str) and check.strip()):
        return check, False
    if callable(check) and not inspect.iscoroutinefunction(check):
        with contextlib.suppress(TypeError):
            inspect.signature(check).bind(None, None)
            return getattr(check, "__qualname__", type(check).__name__), True
    raise RunopsyError("A check is a shell command, or a plain function of (run, workspace); give one of those.")


def scripts_nowhere(command: str, run: Run, folder: str) -> list[str]:
    """The scripts that a command names, and that neither `folder` nor the recording holds."""
    held = entries_before(run)
    return [
        word
        for word in _relative_words(command)
        if word.endswith(_SCRIPT_SUFFIXES) and not held.get(word) and not os.path.exists(os.path.join(folder, word))
    ]


def _relative_words(command: str) -> list[str]:
    words = re.findall(r"(?<![\w./$}*:-])[\w.][\w./-]*", command)
    return list(dict.fromkeys(map(os.path.normpath, words)))


def _is_script(path: str) -> bool:
    return os.path.isfile(path) and (path.endswith(_SCRIPT_SUFFIXES) or os.access(path, os.X_OK))


def _is_program(script: str, run: Run) -> bool:
    recorded = run.lineage[-1]
    if recorded.header.gateway:  # Its `code` is every source file, a check's too.
        return script in _relative_words(recorded.header.title)
    return any(path.endswith(f"/{script}") for path in recorded.notes.get("code", ()))


def _bring_scripts(command: str, folder: str, workspace: Path, run: Run) -> None:
    """A check is often written after the run. The program, and what it wrote, are what is judged, and so they stay."""
    scripts = [word for word in _relative_words(command) if _is_script(os.path.join(folder, word))]
    written = {path for member in run.lineage for path in changes_before(member)} if scripts else set()
    for script in scripts:
        target = workspace / script
        is_judged = script in written or (target.exists() and _is_program(script, run))
        if not is_judged and target.resolve().is_relative_to(workspace.resolve()):
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            shutil.copy(os.path.join(folder, script), target)


def _users_own(command: str, files: CheckedFiles, run: Run) -> Iterator[Path]:
    """Where the copy hides the project: what the command names there by its whole path, and is not to be judged."""
    written = {path for member in run.lineage for path in changes_before(member)}
    for named in map(Path, re.findall(r"(?<![\w./])/[\w./-]+", command)):
        if not (named.is_relative_to(files.home) and named.exists()):
            continue
        for path in (named, *(named.parent.glob("*.py") if _is_script(str(named)) else ())):
            relative = str(path.relative_to(files.home))
            is_todays = path == named and _is_script(str(path)) and not _is_program(relative, run)
            is_lent = any(path.is_relative_to(files.home / it) for it in files.copy.linked)
            if not (relative in written or is_lent) and (is_todays or not os.path.lexists(files.root / relative)):
                yield path


def _provider_failed(step: Step) -> bool:
    result = step.result_tree
    if wire.is_stored_response(result):
        return "error" in result or (result["status"] >= 400 and result["status"] not in _OWN_FAULT)
    return step.status == "error" and not step.facts.get("cancelled")


def _lost_provider(fork: Run) -> Step | None:
    """A live model call that failed, and that no retry made good."""
    failed: dict[str, Step] = {}
    for step in fork.steps:
        if step.kind == "model" and step.source != "reused" and not step.facts.get("given"):
            if _provider_failed(step):
                failed[fingerprint(canonical(step.kind, step.args_tree))] = step
            elif failed:
                failed.pop(fingerprint(canonical(step.kind, step.args_tree)), None)
    return next(iter(failed.values()), None)


def _cannot_start(exit_code: int | None, said: str) -> bool:
    return exit_code in (126, 127) or (exit_code == 2 and bool(_NO_SCRIPT.search(said)))


def never_started(detail: str) -> bool:
    """Whether a failure's detail is that of a command which could not start."""
    ended = re.match(r"exit (\d+)\b", detail)
    return bool(ended and _cannot_start(int(ended[1]), detail))


def set_apart(fork: Run, *, judge_holds: bool) -> Judgement | None:
    """Why a fork says nothing about the agent, if it does not."""
    reason = fork.stop["reason"] if fork.stop else ""
    if fork.stop and fork.stop.get("cause") == "ceiling":
        return Judgement("ceiling", "it reached its share of the plan's ceiling")
    if fork.status == "diverged":
        return Judgement("diverged", reason)
    if step := _lost_provider(fork):
        return Judgement("provider_lost", f"step {step.index}: {show_result(step, step.result_tree, 120)}")
    if fork.status in ("ok", "failed") or (fork.status == "held" and judge_holds):
        return None
    return Judgement("held" if fork.status == "held" else "interrupted", reason)


class Judge(NamedTuple):
    check: Check | None
    folder: str
    """Where a command's scripts are today, and where it runs when the run has no workspace."""
    timeout: float | None
    should_stop: Callable[[], bool] = lambda: False
    store: Store | None = None
    """Where a model's opinions are cached, if not in the run's store."""
    needs_scripts: bool = False
    """Whether a missing script is the check's fault. Otherwise the agent may have failed to write it."""
    confined: bool = False
    """Whether a command is a stranger's, and runs in the sandbox."""

    def __call__(self, run: Run) -> Judgement:
        if self.check is None:
            error = error_text(run.error) if run.error else ""
            return Judgement("passed") if run.status == "ok" else Judgement("failed", error)
        if question := question_of(self.check):
            return self._by_model(question, run)
        with checked_files(run, lends=not self.confined, may_mount=isinstance(self.check, str)) as files:
            if isinstance(self.check, str):
                if files:
                    _bring_scripts(self.check, self.folder, files.root, run)
                return self._by_command(self.check, run, files)
            try:
                return Judgement("passed" if self.check(run, files.root if files else None) else "failed")
            except AssertionError as error:
                return Judgement("failed", str(error))
            except Exception as error:
                return Judgement("check_error", f"{type(error).__name__}: {error}")

    def _by_model(self, question: Question, run: Run) -> Judgement:
        """In the project's folder: a workspace may have come with a bundle, and must not say where a key is sent."""
        places = [f"--store={(self.store or run.store).path}", f"--run-store={run.store.path}", f"--run={run.id}"]
        argv = [sys.executable, "-P", "-m", "runopsy_replay", "judge", "--json", *places, *question.words]
        ended = run_process(
            argv, cwd=self.folder, timeout=_DEFAULT_TIMEOUT, capture_errors=True, should_stop=self.should_stop
        )
        if ended.exit_code in (0, 1) and "passed" in (opinion := json.loads(ended.stdout.strip() or "{}")):
            said = clean(opinion_words(opinion["passed"], opinion["model"], opinion["reason"]))
            tokens = None if opinion["cached"] else (opinion["tokens"][0], opinion["tokens"][1])
            return Judgement("passed" if opinion["passed"] else "failed", said, tokens)
        return Judgement("check_error", ended.stderr.strip().rpartition("\n")[2].removeprefix("runopsy: "))

    @contextlib.contextmanager
    def _shell(self, command: str, run: Run, folder: str, files: CheckedFiles | None) -> Iterator[list[str]]:
        argv = ["/bin/sh", "-c", command]
        if not self.confined:
            yield files.command(argv, _users_own(command, files, run)) if files else argv
            return
        if bubblewrap.problem():
            raise RunopsyError("A bundle's own check runs only in the sandbox; read it, and give it again as --check.")
        with scratch_folder("check") as scratch:
            visible = [sys.prefix, self.folder, str(run.store.path), *paths_in(dict(os.environ))]
            writable = [] if folder == self.folder else [(folder, folder)]
            yield bubblewrap.command(Access(scratch, visible, writable=writable), argv, folder)

    def _by_command(self, command: str, run: Run, files: CheckedFiles | None) -> Judgement:
        timeout, folder = self.timeout or _DEFAULT_TIMEOUT, str(files.root) if files else self.folder
        env = {**os.environ, "RUNOPSY_RUN": run.id, STORE_VARIABLE: str(run.store.path), "PWD": folder}
        with self._shell(command, run, folder, files) as argv:
            ended = run_process(
                argv, cwd=folder, env=env, timeout=timeout, capture_errors=True, should_stop=self.should_stop
            )
        if ended.status == "interrupted":
            return Judgement(
                "check_error", f"the check took over {timeout:g} s" if ended.timed_out else "it was killed"
            )
        said = (ended.stderr.strip() or ended.stdout.strip()).rpartition("\n")[2]
        if ended.exit_code == 127 and (missing := _NO_PROGRAM.search(said)):
            raise RunopsyError(f"The check cannot run, as there is no program {missing[1]!r}; correct it, or PATH.")
        if self.needs_scripts and _cannot_start(ended.exit_code, said):
            return Judgement("check_error", clean(said))
        return (
            Judgement("failed", clean(f"exit {ended.exit_code} {said}".strip()))
            if ended.exit_code
            else Judgement("passed")
        )
