"""Open a shell in the sandbox, in the workspace as it was when a step began. Nothing done there is kept."""

import argparse

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.common import add_run
from runopsy_replay.isolation.shell import open_shell


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--at", required=True, metavar="STEP", help="the step: its number, its name, or NAME#N")
    parser.add_argument("-c", "--command", metavar="CMD", help="run this instead of a shell, and exit as it does")


def run(options: argparse.Namespace) -> int:
    if options.json:
        raise RunopsyError("The shell has standard output to itself; leave out --json.")
    argv = ["sh", "-c", options.command] if options.command else []
    source = options.project.store.load(options.run)
    return open_shell(source, source.find(options.at).index, argv)
