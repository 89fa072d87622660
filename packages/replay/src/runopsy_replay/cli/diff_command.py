"""Compare a fork with its parent, or two runs, step by step."""

import argparse

from runopsy_replay.cli import page_flags
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.pages.markdown import diff_markdown
from runopsy_replay.views.diff import diff_document, diff_runs, render_diff


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("other", nargs="?", metavar="RUN", help="a second run; without it, the first run's parent")
    page_flags.add_html(parser)
    page_flags.add_markdown(parser)


def run(options: argparse.Namespace) -> int:
    store = options.project.store
    diff = diff_runs(store.load(options.run), store.load(options.other) if options.other else None)
    markdown = page_flags.wants_markdown(options) and diff_markdown(diff)
    if options.html:
        from runopsy_replay.pages.timelines import diff_page

        page_flags.write_page(options, diff_page(diff))
    report(options, lambda: diff_document(diff), lambda colour: markdown or render_diff(diff, colour))
    return 0
