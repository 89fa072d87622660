"""What `plan --samples`, `apply` and `blame` share."""

import argparse
import sys

from runopsy_replay.cli import check_flags, page_flags
from runopsy_replay.cli.common import count, money, report, seek_approval
from runopsy_replay.operations.project import Project
from runopsy_replay.planning.documents import Document
from runopsy_replay.text.progress import logged_progress


def add_check(group: "argparse._ActionsContainer") -> None:
    check_flags.add_check(group)
    group.add_argument("--max-tokens", type=count, metavar="N", help="the ceiling of tokens for all forks together")
    group.add_argument("--max-cost", type=money, metavar="USD", help="the same, in US dollars")


def execute(options: argparse.Namespace, document: Document, project: Project) -> int:
    """Seek approval for the plan of an experiment or a search, run it, and print its report."""
    from runopsy_replay.experiments.plans import SampledPlan
    from runopsy_replay.experiments.running import run_sampled
    from runopsy_replay.workers import open_workers

    def confirm(plan: SampledPlan, done: int) -> None:
        seek_approval(options, lambda colour: plan.text(colour, done))

    try:
        with open_workers(options.jobs, options.scheduler) as workers:
            result = run_sampled(project, document, confirm, workers, logged_progress)
    except KeyboardInterrupt:
        print("The finished forks are kept: the same command goes on from here.", file=sys.stderr)
        raise
    report(options, lambda: result, lambda _: str(result))
    if options.html:
        from runopsy_replay.pages.reports import report_page

        page_flags.write_page(options, report_page(result, project.store.load(result.run)))
    return 0
