"""Compare a fork with its parent, or two runs, step by step."""

import argparse

from runopsy_core.store import Store
from runopsy_replay import api
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.views.diff import diff_document, render_diff


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("other", nargs="?", metavar="RUN", help="a second run; without it, the first run's parent")


def run(options: argparse.Namespace) -> int:
    store = Store(options.store)
    diff = api.diff(store.load(options.run), store.load(options.other) if options.other else None)
    report(options, lambda: diff_document(diff), lambda colour: render_diff(diff, colour))
    return 0
