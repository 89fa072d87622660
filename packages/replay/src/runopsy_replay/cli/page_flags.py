"""`--html` and `--markdown`, for every command that has them. Pages are imported only when asked for."""

import argparse
import sys

from runopsy_core.errors import RunopsyError
from runopsy_replay.text.terminal import clean
from runopsy_replay.text.typed import output_path


def add_html(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", type=output_path, metavar="FILE", help="also write one self-contained page")


def add_markdown(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")


def write_page(options: argparse.Namespace, page: str) -> None:
    options.html.write_text(page, encoding="utf-8")
    print(f"Wrote {clean(options.html)}.", file=sys.stderr)


def wants_markdown(options: argparse.Namespace) -> bool:
    if options.markdown and options.json:
        raise RunopsyError("--markdown and --json both want standard output; give one of them.")
    return bool(options.markdown)
