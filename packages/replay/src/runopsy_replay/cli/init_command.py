"""Write a commented runopsy.toml, notes for the model, and an ignored file for keys. Nothing is overwritten."""

import argparse

from runopsy_replay.cli.common import report
from runopsy_replay.fix.starter import initialise
from runopsy_replay.text.terminal import table


def configure(parser: argparse.ArgumentParser) -> None:
    """It has only the options that every command has."""


def run(options: argparse.Namespace) -> int:
    files = initialise(options.project.folder)
    rows = [(state, name) for name, state in files.items()]
    hint = "Check the test command in runopsy.toml, then run `runopsy fix BUG`."
    report(options, lambda: {"files": files}, lambda colour: "\n".join([*table(rows, colour=colour), hint]))
    return 0
