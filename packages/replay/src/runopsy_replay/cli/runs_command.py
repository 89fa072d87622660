"""List the runs in the store, newest first, with forks below their parent."""

import argparse

from runopsy_core.store import INNER_KINDS, Store
from runopsy_replay.cli.common import report
from runopsy_replay.views.runs import render_runs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also list experiments' samples and runopsy's own stages")


def run(options: argparse.Namespace) -> int:
    summaries = [
        summary for summary in Store(options.store).summaries() if options.all or summary.kind not in INNER_KINDS
    ]
    report(options, lambda: [summary._asdict() for summary in summaries], lambda colour: render_runs(summaries, colour))
    return 0
