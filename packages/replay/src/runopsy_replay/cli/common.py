"""Flags that several commands share, and the one way of printing a result."""

import argparse
import json
import os
import re
import sys
from collections.abc import Callable
from typing import IO, Any

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.values.trees import MAX_DEPTH
from runopsy_replay.text.json_output import document_printed, slices, write_line
from runopsy_replay.text.terminal import at_terminal, confirm, wants_colour

EXIT_CODES = {"ok": 0, "held": 3}
"""By run status; any other is 1."""


def add_workers(parser: argparse.ArgumentParser) -> None:
    add_jobs(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://127.0.0.1:8786")


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's id, its first characters, or `last`")


def add_isolation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--isolation", type=str.lower, choices=("sandbox", "guard"), help="default: sandbox, where it works"
    )
    parser.add_argument(
        "--timeout", type=duration, metavar="TIME", help="end a replay after this long, such as 90 or 5m"
    )


def add_yes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-y", "--yes", action="store_true", help="approve the plan without asking; never a held call")


def _quantity(text: str, units: dict[str, float], example: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", text.lower())
    if match is None or match[2] not in units:
        raise argparse.ArgumentTypeError(f"{text!r} is not like {example}")
    return float(match[1]) * units[match[2]]


def duration(text: str) -> float:
    return _quantity(text, {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}, "90s, 5m, 12h or 30d")


def size(text: str) -> int:
    units: dict[str, float] = {"": 1, "b": 1}
    for power, letter in enumerate("kmgt", 1):
        units |= {letter: 1000**power, f"{letter}b": 1000**power, f"{letter}ib": 1024**power}
    return int(_quantity(text, units, "500MB or 2GB"))


def variable(text: str) -> str:
    """`NAME=VALUE`; a name alone has its present value."""
    if "=" not in text and text not in os.environ:
        raise argparse.ArgumentTypeError(f"{text} is not set, so give NAME=VALUE")
    return text if "=" in text else f"{text}={os.environ[text]}"


def add_variables(group: "argparse._ActionsContainer") -> None:
    said = "carry this environment variable; never a secret"
    group.add_argument("--env", action="append", type=variable, default=[], metavar="NAME[=VALUE]", help=said)


def add_identities(parser: argparse.ArgumentParser) -> None:
    said = "the age or SSH private key file that decrypts a bundle (default: RUNOPSY_IDENTITY)"
    parser.add_argument("-i", "--identity", action="append", default=[], metavar="FILE", help=said)


def parse_json(text: str, flag: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise RunopsyError(f"{flag} is nested over {MAX_DEPTH} deep; flatten it.") from None
    except ValueError as error:
        raise RunopsyError(f"{flag} is not valid JSON ({error}); text needs quotes, as in '\"done\"'.") from None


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


def seek_approval(options: argparse.Namespace, shown: Callable[[bool], str], question: str = "Run this plan?") -> None:
    """Show a plan, and raise `Refused` unless `--yes` or a person at a terminal approves it."""
    stream = prose_stream(options)
    print(shown(wants_colour(stream)), end="\n\n", file=stream, flush=True)
    if options.yes:
        return
    if not at_terminal():
        raise Refused("There is no terminal to ask for approval; read the plan, then add --yes.")
    if not confirm(question):
        raise Refused("Not approved, so nothing was run.")


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-j", "--jobs", type=count, metavar="N", help="how many to run at once (default: one a core)")


def count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def money(text: str) -> float:
    if not re.fullmatch(r"\$?(\d+\.?\d*|\.\d+)(e-?\d{1,2})?", text.strip()) or not (
        amount := float(text.strip().lstrip("$"))
    ):
        raise argparse.ArgumentTypeError(f"{text!r} is not an amount of US dollars above 0, such as 2.50")
    return amount


def add_action(actions: Any, name: str, said: str, action: Callable[..., int]) -> argparse.ArgumentParser:
    """A subcommand, which takes `--store` and `--json` after its name too."""
    parser: argparse.ArgumentParser = actions.add_parser(name, help=said, description=said, allow_abbrev=False)
    parser.add_argument("--store", metavar="DIR", default=argparse.SUPPRESS, help="the store")
    parser.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print one JSON document")
    parser.set_defaults(action=action)
    return parser
