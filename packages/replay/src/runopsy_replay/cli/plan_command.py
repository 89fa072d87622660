"""Print what a fork of a run would do. Nothing runs until the plan is applied."""

import argparse
import shlex
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.store import Store
from runopsy_replay.cli import experiment_flags, fork_flags, page_flags
from runopsy_replay.cli.common import add_run, count, report
from runopsy_replay.planning.documents import to_document, write_document
from runopsy_replay.proposing import propose
from runopsy_replay.views.plan import render_plan


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--at", type=int, required=True, metavar="N", help="the step to fork at")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="save the plan, for `runopsy apply`")
    page_flags.add_html(parser)
    page_flags.add_markdown(parser)
    fork_flags.add_changes(parser)
    fork_flags.add_rules(parser)
    group = parser.add_argument_group("an experiment (held calls are stubbed, and no outside effect is performed)")
    group.add_argument("--samples", type=count, metavar="N", help="plan N forks with the change and N without")
    experiment_flags.add_check(group)
    group.add_argument("--stop-early", action="store_true", help="stop once the rest cannot alter the verdict")


def run(options: argparse.Namespace) -> int:
    source = Store(options.store).load(options.run)
    notes: list[str] = []
    if options.samples:
        from runopsy_replay.experiments.proposal import propose_experiment
        from runopsy_replay.views.experiment import render_sampled_plan, terms

        order = fork_flags.read_order(options, source, on_hold="stub")
        sampled = propose_experiment(
            source, order, options.samples, options.check, options.max_tokens, options.stop_early
        )
        notes = terms(sampled)
    elif options.check is not None or options.max_tokens or options.stop_early:
        raise RunopsyError("--check, --max-tokens and --stop-early belong to an experiment; add --samples N.")
    plan = sampled if notes else propose(source, fork_flags.read_order(options, source))
    hint = "Add -o plan.json to save it, then `runopsy apply plan.json`."
    if options.output:
        hint = f"Run it with `runopsy apply {shlex.quote(str(options.output))}`."
    if any(caveat.code == "not_executable" for caveat in plan.caveats):
        hint = "This plan cannot be executed."

    def text(colour: bool) -> str:
        shown = render_sampled_plan(sampled, colour) if notes else render_plan(plan, colour)
        return f"{shown}\n\nNothing has run. {hint}"

    printed = page_flags.markdown_or(options, lambda markdown: markdown.plan_markdown(plan, notes=notes), text)
    if options.output:
        write_document(to_document(plan), options.output)
    page_flags.write_page(options, lambda pages: pages.plan_page(plan, source, notes=notes))
    report(options, lambda: to_document(plan), printed)
    return 0
