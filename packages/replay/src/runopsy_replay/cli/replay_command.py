"""Replay many runs against today's code, and say which are the same, which changed, and which errored.

With neither runs nor a dataset, every recorded run of the store is replayed.
"""

import argparse
import sys
from functools import partial

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli import page_flags
from runopsy_replay.cli.check_flags import add_check, read_check
from runopsy_replay.cli.common import (
    add_isolation,
    add_variables,
    add_workers,
    add_yes,
    count,
    money,
    report,
    seek_approval,
)
from runopsy_replay.cli.replay_report import present, replay_options
from runopsy_replay.planning.documents import to_document
from runopsy_replay.suites import history
from runopsy_replay.suites import render as view
from runopsy_replay.suites.items import select
from runopsy_replay.suites.replaying import ReplayJob, resumable
from runopsy_replay.text.amounts import counted
from runopsy_replay.text.progress import progress
from runopsy_replay.workers import open_workers

_ONLY_WITH_CLOUD = ("detach", "preview", "ref", "env", "allow_file", "request_id", "remote")


def add_cloud_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("on GitHub Actions")
    group.add_argument("--cloud", action="store_true", help="replay there, and bring the result home")
    group.add_argument("--preview", action="store_true", help="list what would be sent, and send nothing")
    group.add_argument("--detach", action="store_true", help="start it and return; `runopsy cloud watch` fetches it")
    group.add_argument("--ref", help="run this branch or tag of the remote instead of the working tree")
    add_variables(group)
    group.add_argument(
        "--allow-file", action="append", default=[], metavar="PATH", help="send a file that looks like a credential"
    )
    group.add_argument("--request-id", metavar="ID", help="a repeated command attaches to this request's run")
    group.add_argument("--remote", metavar="NAME", help="the git remote (default: origin)")


def wanted(options: argparse.Namespace) -> bool:
    stray = [name for name in _ONLY_WITH_CLOUD if getattr(options, name)]
    if stray and not options.cloud:
        raise RunopsyError(f"--{stray[0].replace('_', '-')} is for a replay on GitHub Actions; add --cloud.")
    return bool(options.cloud)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="a run's id, its first characters, or `last`")
    parser.add_argument("--dataset", metavar="NAME", help="replay this dataset; with a slash in it, its folder")
    parser.add_argument("--live-model", action="store_true", help="go on live from the first call that differs")
    parser.add_argument("--max-tokens", type=count, metavar="N", help="with --live-model, the most for each item")
    parser.add_argument("--max-cost", type=money, metavar="USD", help="the same, in US dollars")
    add_check(parser)
    parser.add_argument("--fail-on-error", action="store_true", help="exit with 1 if an item errored")
    parser.add_argument("--dry-run", action="store_true", help="list the items, and run nothing")
    parser.add_argument("--limit", type=count, metavar="N", help="only the first N items")
    parser.add_argument("--junit", type=page_flags.output_path, metavar="FILE", help="also write JUnit XML")
    page_flags.add_html(parser)
    add_workers(parser)
    add_isolation(parser)
    add_yes(parser)
    past = parser.add_argument_group("past replays (ID may be `last` or `previous`)").add_mutually_exclusive_group()
    past.add_argument("--list", action="store_true", help="list them")
    past.add_argument("--show", metavar="ID", help="report one again")
    past.add_argument("--compare", nargs=2, metavar="ID", help="list the items that ended differently in two")
    past.add_argument("--resume", nargs="?", const="last", metavar="ID", help="finish one that was interrupted")
    add_cloud_flags(parser)


def run(options: argparse.Namespace) -> int:
    if wanted(options):
        if read_check(options) or options.max_cost:
            raise RunopsyError("--check, --judge and --max-cost work only on this machine; leave them out.")
        from runopsy_replay.cli.cloud_replay import replay_in_cloud

        return replay_in_cloud(options)
    store = options.project.store
    if options.list:
        past = history.experiments(store)
        documents = [experiment.document() for experiment in past]
        report(options, lambda: list(map(history.summary, past)), lambda colour: view.render_history(documents, colour))
        return 0
    if options.compare:
        return _compare(options, *(history.find(store, name) for name in options.compare))
    if options.show is not None:
        return present(options, history.find(store, options.show).document())
    return _replay(options)


def _compare(options: argparse.Namespace, left: history.Experiment, right: history.Experiment) -> int:
    moved = history.compare(left, right)
    alike = len(left.results | right.results) - len(moved)
    document = {"left": history.summary(left), "right": history.summary(right), "alike": alike, "moved": moved}
    report(options, lambda: document, partial(view.render_comparison, left.document(), right.document(), moved, alike))
    return 0


def _replay(options: argparse.Namespace) -> int:
    project = options.project
    if options.resume is None:
        items = select(project, options.runs, options.dataset, options.limit)
        job = ReplayJob(project, items, replay_options(options), options.dataset)
    elif (resumed := resumable(project, options.resume, options.dataset)).remaining:
        job = ReplayJob(project, resumed.remaining, resumed.header["options"], options.dataset, resumed)
    else:
        return present(options, resumed.document())
    if options.dry_run:
        return _dry_run(options, job)
    if job.plan:
        seek_approval(options, partial(view.render_replay_plan, job.plan))
    with open_workers(options.jobs, options.scheduler) as workers:
        return present(options, job.run(workers, progress, _say_kept))


def _say_kept(experiment: history.Experiment) -> None:
    done = f"{len(experiment.results):,} of {counted(len(experiment.items))}"
    print(f"Kept {done}; go on with `runopsy replay --resume {experiment.id}`.", file=sys.stderr)


def _dry_run(options: argparse.Namespace, job: ReplayJob) -> int:
    rows, plan = list(map(job.preview, job.items)), job.plan
    document: dict[str, object] = {
        "version": 1,
        "status": "planned",
        "mode": job.mode,
        "dataset": job.dataset,
        "total": len(rows),
    }
    document |= {"same": 0, "changed": 0, "errored": 0, "items": rows, "plan": plan and to_document(plan)}

    def text(colour: bool) -> str:
        return (f"{view.render_replay_plan(plan, colour)}\n\n" if plan else "") + view.render_dry_run(rows, job.mode)

    report(options, lambda: document, text)
    return 0
