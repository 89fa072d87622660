"""Print what a fork of a run would do. Nothing runs until the plan is applied."""

import argparse
import shlex
from pathlib import Path

from runopsy_core.store import Store
from runopsy_replay.cli import fork_flags
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.planning.documents import to_document, write_document
from runopsy_replay.proposing import propose
from runopsy_replay.views.plan import render_plan


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--at", type=int, required=True, metavar="N", help="the step to fork at")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the plan, for `runopsy apply`")
    fork_flags.add_changes(parser)
    fork_flags.add_rules(parser)


def run(options: argparse.Namespace) -> int:
    source = Store(options.store).load(options.run)
    plan = propose(source, fork_flags.read_order(options, source))
    hint = "Add -o plan.json to save it, then `runopsy apply plan.json`."
    if options.output:
        write_document(to_document(plan), options.output)
        hint = f"Run it with `runopsy apply {shlex.quote(str(options.output))}`."
    if any(caveat.code == "not_executable" for caveat in plan.caveats):
        hint = "This plan cannot be executed."
    report(options, lambda: to_document(plan), lambda colour: f"{render_plan(plan, colour)}\n\nNothing has run. {hint}")
    return 0
