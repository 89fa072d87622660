"""Flags that several commands share, and the one way of printing a result."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import IO, TYPE_CHECKING, Any

from runopsy_replay.text.json_output import document_printed, slices, write_line
from runopsy_replay.text.terminal import Console, wants_colour
from runopsy_replay.text.typed import count

if TYPE_CHECKING:
    from runopsy_replay.use_cases.results import Outcome

EXIT_CODES = {"ok": 0, "held": 3}
"""By run status; any other is 1."""


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, its first characters, or `last`")


def add_yes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="approve the plan without asking; never a held call")


def prose_stream(options: argparse.Namespace) -> IO[str]:
    """Where words for people go: with `--json`, standard output holds the document alone."""
    return sys.stderr if options.json else sys.stdout


def report(options: argparse.Namespace, document: Callable[[], Any], text: Callable[[bool], str]) -> None:
    """Print a command's result. `text` is told whether to use colour."""
    if options.json:
        whole = json.dumps(document(), indent=None if not sys.stdout.isatty() else 2)
        document_printed.set(True)
        write_line(slices(whole), sys.stdout)
    else:
        encoding = sys.stdout.encoding or "utf-8"
        print(text(wants_colour()).encode(encoding, "backslashreplace").decode(encoding))


def finish(options: argparse.Namespace, outcome: "Outcome") -> int:
    report(options, outcome.document, lambda _: outcome.text)
    return outcome.exit_code


def console(options: argparse.Namespace) -> Console:
    return Console(options.yes, prose_stream(options))


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--jobs", type=count, metavar="N", help="how many to run at once (default: one a core)")


def add_action(actions: Any, name: str, said: str, action: Callable[..., int]) -> argparse.ArgumentParser:
    """A subcommand, which takes `--store` and `--json` after its name too."""
    parser: argparse.ArgumentParser = actions.add_parser(name, help=said, description=said, allow_abbrev=False)
    parser.add_argument("--store", metavar="DIR", default=argparse.SUPPRESS, help="the store")
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document")
    parser.set_defaults(action=action)
    return parser
