"""List the runs in the store, newest first, with forks below their parent. Filters combine."""

import argparse
import dataclasses

from runopsy_adapter.tags import read_tags
from runopsy_core.store.layout import INNER_KINDS
from runopsy_replay.cli.common import report
from runopsy_replay.finding.search import Filters, find_runs
from runopsy_replay.text.progress import progress
from runopsy_replay.text.typed import count
from runopsy_replay.views.runs import render_runs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also list verifications, samples and runopsy's own stages")
    parser.add_argument("--status", metavar="S", help="runs that ended so, such as ok or failed")
    for flag, metavar, said in (
        ("--tool", "NAME", "runs that called this tool"),
        ("--model", "NAME", "runs that called this model"),
        ("--tag", "K=V", "runs with this tag, or whose agent function had this argument"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=said)
    parser.add_argument("--since", metavar="TIME", help="runs since an age or a time, such as 2h or 2026-03-01")
    parser.add_argument("--search", metavar="TEXT", help="runs in which all these words were said")
    parser.add_argument("--limit", type=count, metavar="N", help="only the newest N")


def run(options: argparse.Namespace) -> int:
    tags = read_tags(options.tag)
    filters = Filters(options.status, options.tool, options.model, tags, options.since, options.search, options.limit)
    is_filtered = filters != Filters(tools=[], models=[])
    if options.all or not is_filtered:
        filters = dataclasses.replace(filters, hidden=() if options.all else INNER_KINDS)
    rows = find_runs(options.project.store, filters, progress)
    # One replay of a suite leaves a verification for each of its items.
    listed = [row for row in rows if options.all or row.kind != "verify"]
    folded = len(rows) - len(listed)

    def text(colour: bool) -> str:
        if is_filtered and not listed:
            return "No run fits."
        more = f"And {folded:,} from verify and replay, which --all lists." * bool(folded)
        return f"{render_runs(listed, colour)}\n{more}".strip() if listed or not folded else more

    report(options, lambda: [vars(row) for row in rows], text)
    return 0
