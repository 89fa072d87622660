"""Remove runs from the store."""

import argparse

from runopsy_core.maintenance import remove_runs
from runopsy_core.store.layout import Layout
from runopsy_replay.cli.gc_command import forgetting, report_removal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run's id, its first characters, or `last`")
    parser.add_argument("--with-forks", action="store_true", help="remove their forks too")


def run(options: argparse.Namespace) -> int:
    removal = remove_runs(Layout(options.store), options.runs, with_forks=options.with_forks, forgetting=forgetting)
    report_removal(options, removal)
    return 0
