"""Print what a fork of a run would do. Nothing runs until the plan is applied."""

import argparse
import shlex
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli import experiment_flags, fork_flags, page_flags
from runopsy_replay.cli.check_flags import read_check
from runopsy_replay.cli.common import add_run, count, report
from runopsy_replay.operations.proposing import propose
from runopsy_replay.pages.markdown import plan_markdown
from runopsy_replay.planning.documents import to_document, write_document

DEFAULT_SAMPLES = 8


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--at", required=True, metavar="STEP", help="the step to fork at: its number, its name, or NAME#N"
    )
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
    project, notes = options.project, []
    source = project.store.load(options.run)
    if samples := options.samples or (DEFAULT_SAMPLES if len(set(options.model)) > 1 else None):
        from runopsy_replay.experiments.proposal import propose_experiment

        spec = fork_flags.read_spec(options, source, on_hold="stub")
        sampled = propose_experiment(
            project,
            source,
            spec,
            samples,
            read_check(options),
            options.max_tokens,
            options.stop_early,
            options.model,
            options.max_cost,
        )
        notes = sampled.terms()
    elif read_check(options) or options.max_tokens or options.max_cost or options.stop_early:
        raise RunopsyError(
            "--check, --max-tokens, --max-cost and --stop-early belong to an experiment; add --samples N."
        )
    plan = sampled if notes else propose(project, source, fork_flags.read_spec(options, source))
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

        page_flags.write_page(options, plan_page(plan, source, notes))
    report(
        options, lambda: to_document(plan), lambda colour: markdown or f"{plan.text(colour)}\n\nNothing has run. {hint}"
    )
    return 0
