"""Open a run's page in a browser. A fork is shown beside its parent."""

import argparse
import webbrowser

from runopsy_core import disk
from runopsy_replay.cli import page_flags
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.comparing.comparison import compare
from runopsy_replay.pages.timelines import diff_page, run_page


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    page_flags.add_html(parser)
    parser.add_argument("--no-open", action="store_true", help="only write the page and print where it is")


def run(options: argparse.Namespace) -> int:
    store = options.project.store
    shown = store.load(options.run)
    page = diff_page(compare(shown.lineage[1], shown)) if shown.parent else run_page(shown)
    if path := options.html:
        path.write_text(page, encoding="utf-8")
    else:
        # Inside the run, so that it is owner-only and goes when the run does.
        path = store.run_folder(shown.id) / "page.html"
        disk.replace(path, page.encode())
    address = path.absolute().as_uri()
    opened = not options.no_open and webbrowser.open(address)
    said = f"Opened {address}" if opened else f"Open this in a browser: {address}"
    report(options, lambda: {"run": shown.id, "page": str(path.absolute()), "opened": opened}, lambda _: said)
    return 0
