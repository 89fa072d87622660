"""List the runs in the store, newest first, with forks below their parent."""

import argparse

from runopsy_core.layout import INNER_KINDS
from runopsy_replay.cli.common import report
from runopsy_replay.operations.render_runs import render_runs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also list verifications, samples and runopsy's own stages")


def run(options: argparse.Namespace) -> int:
    summaries = [
        summary for summary in options.project.store.summaries() if options.all or summary.kind not in INNER_KINDS
    ]
    # One replay of a suite leaves a verification for each of its items.
    listed = [summary for summary in summaries if options.all or summary.kind != "verify"]
    folded = len(summaries) - len(listed)

    def text(colour: bool) -> str:
        more = f"And {folded:,} from verify and replay, which --all lists." * bool(folded)
        return f"{render_runs(listed, colour)}\n{more}".strip() if listed or not folded else more

    report(options, lambda: [summary._asdict() for summary in summaries], text)
    return 0
