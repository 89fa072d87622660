"""Compare a fork with its parent, or two runs, step by step."""

import argparse
import sys

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli import page_flags
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.pages.markdown import diff_markdown
from runopsy_replay.text.terminal import clean
from runopsy_replay.views.diff import Diff, diff_document, diff_runs, render_diff


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("other", nargs="?", metavar="RUN", help="a second run; without it, the first run's parent")
    parser.add_argument("--patch", action="store_true", help="print the files' differences as a patch for `git apply`")
    page_flags.add_html(parser)
    page_flags.add_markdown(parser)


def run(options: argparse.Namespace) -> int:
    if options.patch and options.markdown:
        raise RunopsyError("--patch and --markdown both want standard output; give one of them.")
    store = options.project.store
    diff = diff_runs(store.load(options.run), store.load(options.other) if options.other else None)
    markdown = page_flags.wants_markdown(options) and diff_markdown(diff)
    if options.html:
        from runopsy_replay.pages.timelines import diff_page

        page_flags.write_page(options, diff_page(diff))
    if options.patch:
        return _print_patch(options, diff)
    report(options, lambda: diff_document(diff), lambda colour: markdown or render_diff(diff, colour))
    return 0


def _print_patch(options: argparse.Namespace, diff: Diff) -> int:
    from runopsy_replay.taking.patches import patch_between

    patch = patch_between(diff.left, diff.right)
    text = patch.content.decode(errors="replace")
    if options.json or sys.stdout.isatty():
        shown = "\n".join(clean(line.expandtabs()) for line in text.split("\n")).rstrip("\n")
        report(options, lambda: {**diff_document(diff), "patch": text}, lambda _: shown)
    else:
        sys.stdout.buffer.write(patch.content)
    if patch.has_masks:
        print("A secret is masked in this patch, so it may not apply; `runopsy take` puts it back.", file=sys.stderr)
    return 0
