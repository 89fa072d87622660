"""Search a failed run for the step that decided it, with forks and a control. No outside effect is performed."""

import argparse

from runopsy_replay.cli import experiment_flags, page_flags
from runopsy_replay.cli.check_flags import read_check
from runopsy_replay.cli.common import add_isolation, add_run, add_workers, add_yes, count
from runopsy_replay.cli.fork_flags import read_stubs
from runopsy_replay.experiments.proposal import propose_blame
from runopsy_replay.operations.proposing import Asked
from runopsy_replay.planning.documents import to_document


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    experiment_flags.add_check(parser)
    parser.add_argument("--max-forks", type=count, metavar="N", help="the ceiling of forks (default: about 200)")
    parser.add_argument("--deterministic", action="store_true", help="assume that forks repeat, and just bisect")
    parser.add_argument("--guess", metavar="MODEL", help="ask this model first which step it suspects")
    parser.add_argument("--good", metavar="RUN", help="a run that passed, to borrow results from")
    parser.add_argument(
        "--confine",
        action="append",
        default=[],
        metavar="TOOL",
        help="run it in the copy of the workspace, with no network",
    )
    parser.add_argument(
        "--stub", action="append", default=[], metavar="TOOL=JSON", help="give it this result, and do not perform it"
    )
    add_isolation(parser)
    add_workers(parser)
    add_yes(parser)
    page_flags.add_html(parser)


def run(options: argparse.Namespace) -> int:
    project = options.project
    source, good = project.store.load(options.run), options.good and project.store.load(options.good)
    rules = Asked(
        confine=options.confine, stub=read_stubs(options), isolation=options.isolation, timeout=options.timeout
    )
    plan = propose_blame(
        project,
        source,
        read_check(options),
        good,
        options.max_forks,
        options.max_tokens,
        rules,
        options.max_cost,
        options.deterministic,
        options.guess,
    )
    return experiment_flags.execute(options, to_document(plan), project)
