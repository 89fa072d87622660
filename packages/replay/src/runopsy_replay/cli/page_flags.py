"""`--html` and `--markdown`, for every command that has them. The views load only when asked for."""

import argparse
import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from runopsy_core.errors import RunopsyError
from runopsy_replay.views.terminal import clean


def add_html(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--html", type=output_path, metavar="FILE", help="also write one self-contained page")


def add_markdown(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--markdown", action="store_true", help="print Markdown, for a pull request")


def output_path(text: str) -> Path:
    """Checked before the command runs, so that an hour of forks does not end on a typing error."""
    path = Path(text).expanduser()
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is a folder, not a file")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {str(path.parent)!r} does not exist")
    return path


def write_page(options: argparse.Namespace, build: Callable[[ModuleType], str]) -> None:
    """With `--html`, write the page that `build` makes from the module `views.html`."""
    if options.html:
        options.html.write_text(build(importlib.import_module("runopsy_replay.views.html")), encoding="utf-8")
        print(f"Wrote {clean(options.html)}.", file=sys.stderr)


def markdown_or(
    options: argparse.Namespace, build: Callable[[ModuleType], str], text: Callable[[bool], str]
) -> Callable[[bool], str]:
    """The text for `report`: with `--markdown`, what `build` makes from the module `views.markdown`."""
    if not options.markdown:
        return text
    if options.json:
        raise RunopsyError("--markdown and --json both want standard output; give one of them.")
    return lambda _: build(importlib.import_module("runopsy_replay.views.markdown"))
