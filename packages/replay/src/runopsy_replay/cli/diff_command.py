"""Compare a fork with its parent, or two runs, step by step."""

import argparse

from runopsy_core.store import Store
from runopsy_replay import api
from runopsy_replay.cli import page_flags
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.views.diff import diff_document, render_diff


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("other", nargs="?", metavar="RUN", help="a second run; without it, the first run's parent")
    page_flags.add_html(parser)
    page_flags.add_markdown(parser)


def run(options: argparse.Namespace) -> int:
    store = Store(options.store)
    diff = api.diff(store.load(options.run), store.load(options.other) if options.other else None)
    text = page_flags.markdown_or(options, lambda md: md.diff_markdown(diff), lambda colour: render_diff(diff, colour))
    page_flags.write_page(options, lambda pages: pages.diff_page(diff))
    report(options, lambda: diff_document(diff), text)
    return 0
