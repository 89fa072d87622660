"""Print what a fork of a run would do. Nothing runs until the plan is applied."""

import argparse
import shlex
from pathlib import Path

from runopsy_replay.cli import page_flags
from runopsy_replay.cli.common import report
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.experiments.plans import SampledPlan
from runopsy_replay.pages.markdown import plan_markdown
from runopsy_replay.planning.documents import to_document, write_document
from runopsy_replay.use_cases.forking import ForkRequest, plan_fork


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the plan, for `runopsy apply`")
    page_flags.add_html(parser)
    page_flags.add_markdown(parser)
    add_flags(parser, ForkRequest)


def run(options: argparse.Namespace) -> int:
    request = read_request(options, ForkRequest)
    plan = plan_fork(options.project, request)
    notes = plan.terms() if isinstance(plan, SampledPlan) else []
    hint = "Add -o plan.json to save it, then `runopsy apply plan.json`."
    if options.output:
        hint = f"Run it with `runopsy apply {shlex.quote(str(options.output))}`."
    if any(caveat.code == "not_executable" for caveat in plan.caveats):
        hint = "This plan cannot be executed."
    markdown = page_flags.wants_markdown(options) and plan_markdown(plan, notes=notes)
    if options.output:
        write_document(to_document(plan), options.output)
    if options.html:
        from runopsy_replay.pages.timelines import plan_page

        page_flags.write_page(options, plan_page(plan, options.project.store.load(plan.run), notes))
    report(
        options, lambda: to_document(plan), lambda colour: markdown or f"{plan.text(colour)}\n\nNothing has run. {hint}"
    )
    return 0
