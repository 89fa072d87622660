"""Remove runs from the store."""

import argparse

from runopsy_core.maintenance import remove_runs
from runopsy_core.store.layout import Layout
from runopsy_replay.cli.gc_command import report_removal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's id, its first characters, or `last`")
    parser.add_argument("--with-forks", action="store_true", help="remove their forks too")


def run(options: argparse.Namespace) -> int:
    report_removal(options, remove_runs(Layout(options.store), options.runs, with_forks=options.with_forks))
    return 0
