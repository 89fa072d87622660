"""Finds the command, and turns errors into one sentence and an exit code."""

import argparse
import contextlib
import functools
import gc
import importlib
import itertools
import json
import os
import shlex
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from runopsy_core.errors import Refused, RunopsyError, describe_os_error, platform_refusal
from runopsy_core.gc_pause import gc_paused
from runopsy_replay.text.json_output import document_printed

COMMANDS: dict[str, dict[str, str]] = {
    "Record and fork": {
        "record": "run a command and record it",
        "plan": "print what a fork would do; nothing runs",
        "apply": "approve a plan and run it",
        "diff": "compare a fork with its parent, or two runs",
        "take": "bring a run's files home, as a folder or a branch",
    },
    "Do that in a browser, or from a coding agent": {
        "ui": "open the app, to read, fork and compare runs",
        "mcp": "serve the same operations over MCP",
    },
    "Look at runs": {
        "runs": "list and search runs",
        "show": "print a run's steps",
        "tools": "list a run's tools with their effects",
        "view": "open a run's page in a browser",
        "shell": "open a sandboxed shell in the workspace as it was at a step",
    },
    "Find the cause of a failure": {
        "blame": "search for the step that decided it",
        "judge": "ask a model a yes-or-no question about a run",
        "fix": "find the first bad commit, and a tested patch",
    },
    "Keep a failure as a test": {
        "pack": "put a run in a bundle, which is one portable file",
        "repro": "run a bundle against today's code, and write a test for it",
        "shrink": "cut a bundle down to what its failure needs",
    },
    "Test today's code": {
        "verify": "replay one run, with nothing live",
        "replay": "replay many runs, and say which changed",
        "dataset": "keep a named set of runs to replay",
        "cloud": "set up and follow replays on GitHub Actions",
        "scenario": "give agents or people a task with a fault in it, and score them",
    },
    "Exchange traces with other tools": {
        "import": "read other tools' traces, or a bundle",
        "export": "write a run as OTLP, ATIF or messages",
    },
    "Set up, and look after the store": {
        "init": "write a commented runopsy.toml",
        "completion": "print the script that completes these commands in your shell",
        "doctor": "report what works on this machine, and the store's health",
        "check": "find any damage in the store",
        "gc": "free space",
        "rm": "remove runs",
    },
}
_OTHER_WORDS = {"fork": "plan", "experiment": "plan", "ls": "runs", "list": "runs", "test": "replay", "delete": "rm"}
"""What people try first, and the command that does it."""
_NEED_NO_RUNS = ("record", "init", "import", "repro", "shrink", "apply", "completion")
"""A plan names its own store."""
_NEED_NO_PROJECT = ("record", "gc", "rm")
"""These load no run, and start in half the time without the modules that do."""
_RESUMABLE = ("apply", "blame", "fix", "replay")
"""These take SIGTERM as Ctrl-C, so that what they have done is kept."""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise RunopsyError(f"{message}; see `{self.prog} --help`.")


def overview() -> str:
    from runopsy_replay.text.terminal import table

    lines = ["usage: runopsy COMMAND [options]", "", "Fork a recorded agent run without repeating a side effect."]
    for group, commands in COMMANDS.items():
        lines += ["", group, *table([(name.ljust(10), said) for name, said in commands.items()], indent="  ")]
    lines += ["", "RUN is a run's id, its first characters, or `last`. `runopsy COMMAND --help` has the options."]
    return "\n".join(
        [*lines, "Exit codes: 0 done; 1 failed or diverged; 2 bad input, or no verdict; 3 refused or held for safety."]
    )


def _configure(parser: argparse.ArgumentParser, name: str) -> ModuleType:
    module = importlib.import_module(f"runopsy_replay.cli.{name}_command")
    parser.description = module.__doc__
    parser.add_argument("--store", metavar="DIR", help="the store (default: RUNOPSY_STORE, or .runopsy)")
    parser.add_argument("--json", action="store_true", help="print one JSON document; all else goes to standard error")
    module.configure(parser)
    return module


def _complete() -> None:
    """Answer the shell, and exit. Only the command that is being typed is loaded."""
    import argcomplete

    from runopsy_replay.cli.completing import attach_completers

    parser = Parser("runopsy")
    commands = parser.add_subparsers()
    for name, said in (pair for group in COMMANDS.values() for pair in group.items()):
        command = commands.add_parser(name, help=said)
        if os.environ.get("COMP_LINE", "").split()[1:2] == [name]:
            _configure(command, name)
            attach_completers(command)
    argcomplete.autocomplete(parser, always_complete_options=False)


def _dispatch(words: list[str], *, owns_process: bool) -> int:
    leading: list[str] = []
    while words and (words[0] in ("--store", "--json") or words[0].startswith("--store=")):
        count = 2 if words[0] == "--store" else 1
        leading, words = [*leading, *words[:count]], words[count:]
    if words[:1] == ["help"] and words[1:]:
        words = [*words[1:], "--help"]
    if not words or words[0] in ("-h", "--help", "help"):
        print(overview())
        return 0 if words else 2
    if words[0] == "--version":
        from importlib.metadata import version

        print(f"runopsy {version('runopsy-replay')}")
        return 0
    name, known = words[0], {name: said for commands in COMMANDS.values() for name, said in commands.items()}
    if name not in known:
        import difflib

        meant = [_OTHER_WORDS[name]] if name in _OTHER_WORDS else difflib.get_close_matches(name, known, 1)
        close = "".join(f" Did you mean `{match}`?" for match in meant)
        raise RunopsyError(f"There is no command {name!r}; `runopsy --help` lists them.{close}")
    parser = Parser(f"runopsy {name}", allow_abbrev=False)
    with gc_paused():
        module = _configure(parser, name)
        if owns_process:
            gc.freeze()  # Modules stay to the end, so no collection need look at them, not even the last.
    options = parser.parse_args([*leading, *words[1:]])
    if name not in _NEED_NO_RUNS:
        _point_to_store_above(options)
    if name in _NEED_NO_PROJECT:
        return int(module.run(options))
    from runopsy_replay.opening import open_project

    options.project = open_project(options.store)
    if name in _RESUMABLE:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    return int(module.run(options))


def _point_to_store_above(options: argparse.Namespace) -> None:
    """In a subfolder every run seems to be gone. Another folder's store is never used unasked."""
    from runopsy_core.store.layout import STORE_VARIABLE

    if options.store or os.environ.get(STORE_VARIABLE) or os.path.exists(".runopsy"):
        return
    stores = (folder / ".runopsy" for folder in Path.cwd().parents)
    if above := next((store for store in stores if os.path.exists(store / "store.json")), None):
        _say(f"This folder has no store; for the one above it, add --store {shlex.quote(os.path.relpath(above))}")


def main(argv: Sequence[str] | None = None) -> int:
    if refusal := platform_refusal():
        print("runopsy:", refusal, file=sys.stderr)
        return 2
    if getattr(sys.stdout, "errors", None) in ("strict", "surrogateescape") and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if argv is None:
        gc.freeze()  # As after a command's own imports.
    document_printed.set(False)
    words = list(sys.argv[1:] if argv is None else argv)
    own = itertools.takewhile(lambda word: word != "--", words)
    fail = functools.partial(_fail, as_json="--json" in own)
    if "_ARGCOMPLETE" in os.environ:
        _complete()
    try:
        code = _dispatch(words, owns_process=argv is None)
        if sys.stdout:
            sys.stdout.flush()
    except RunopsyError as error:
        return fail(str(error), error.exit_code, "refused" if isinstance(error, Refused) else "bad_input")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        cure = "nothing already stored is lost, so put that right and try again"
        return fail(f"{describe_os_error(error)}; {cure}.", 2, "system")
    except MemoryError:
        return fail("Memory ran out; nothing already stored is lost, so free some and try again.", 2, "system")
    except KeyboardInterrupt:
        return fail("Interrupted.", 130, "interrupted")
    return code


def _fail(message: str, exit_code: int, code: str, *, as_json: bool) -> int:
    from runopsy_core.secrets.redaction import Redactor

    _say(message)
    if as_json and not document_printed.get():
        with contextlib.suppress(OSError):
            print(json.dumps({"error": {"code": code, "message": Redactor().text(message)}}), flush=True)
    return exit_code


def _say(message: str) -> None:
    from runopsy_core.secrets.redaction import Redactor
    from runopsy_replay.text.terminal import clean

    print("runopsy:", "\n".join(map(clean, Redactor().text(message).split("\n"))), file=sys.stderr)
