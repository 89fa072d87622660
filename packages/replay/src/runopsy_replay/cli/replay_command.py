"""Replay many runs against today's code, and say which are the same, which changed, and which errored.

With neither runs nor a dataset, every recorded run of the store is replayed.
"""

import argparse
import functools
import signal
import sys
from typing import Any

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.store import Store
from runopsy_replay.cli import cloud_flags, page_flags
from runopsy_replay.cli.common import add_isolation, add_yes, count, report, seek_approval
from runopsy_replay.cli.worker_flags import add_workers
from runopsy_replay.execution.verification import choose_isolation
from runopsy_replay.planning.documents import Document, to_document
from runopsy_replay.suites import history, live_plan, working_tree
from runopsy_replay.suites.items import Item, open_item, select
from runopsy_replay.suites.judging import STATUSES
from runopsy_replay.suites.running import Ordering, describe_failure, offline_order, replay_items
from runopsy_replay.views import replay as view
from runopsy_replay.views.progress import progress
from runopsy_replay.workers import open_workers

_KEPT_OPTIONS = ("live_model", "max_tokens", "isolation", "timeout")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", metavar="RUN", help="an id, a unique prefix, or `last`")
    parser.add_argument("--dataset", metavar="NAME", help="replay this dataset; with a slash in it, its folder")
    parser.add_argument("--live-model", action="store_true", help="go on live from the first call that differs")
    parser.add_argument("--max-tokens", type=count, metavar="N", help="with --live-model, the most for each item")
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
    cloud_flags.add_cloud_flags(parser)


def run(options: argparse.Namespace) -> int:
    if cloud_flags.wanted(options):
        return cloud_flags.hand_over(options)
    store = Store(options.store)
    if options.list:
        summaries = list(map(history.summary, history.experiments(store)))
        report(options, lambda: summaries, lambda colour: view.render_history(summaries, colour))
        return 0
    if options.compare:
        compared = history.compare(*(history.find(store, name) for name in options.compare))
        report(options, lambda: compared, lambda colour: view.render_comparison(compared, colour))
        return 0
    if options.show is not None:
        return present(options, history.find(store, options.show).document())
    return _replay(options, store)


def present(options: argparse.Namespace, document: Document) -> int:
    """Print a result, write its files, and give the exit code."""
    report(options, lambda: document, lambda colour: view.render_replay(document, colour))
    if options.junit:
        from runopsy_replay.views.replay_junit import junit_xml

        options.junit.write_bytes(junit_xml(document))
    page_flags.write_page(options, lambda pages: pages.replay_page(document))
    return int(options.fail_on_error and document["errored"] > 0)


def _replay(options: argparse.Namespace, store: Store) -> int:
    resumed = None if options.resume is None else _resumable(options, store)
    items = resumed.remaining if resumed else select(store, options.runs, options.dataset, options.limit)
    if resumed and not items:
        return present(options, resumed.document())
    if options.max_tokens and not options.live_model:
        raise RunopsyError("An offline replay uses no tokens; add --live-model, or leave --max-tokens out.")
    options.isolation, plan = choose_isolation(options.isolation), None
    ordering: Ordering = functools.partial(offline_order, isolation=options.isolation, timeout=options.timeout)
    if options.live_model:
        plan = live_plan.propose_replay(items, store, options.isolation, options.timeout, options.max_tokens)
    facts = {"mode": "live-model" if plan else "offline", "dataset": options.dataset}
    if options.dry_run:
        return _dry_run(options, facts, [_preview(item, store, ordering) for item in items], plan)
    if plan:
        seek_approval(options, functools.partial(view.render_replay_plan, plan))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_workers(options.jobs, options.scheduler) as workers:
        if plan:
            ordering = live_plan.spend(plan, store, "replay")
        facts |= {"options": {name: getattr(options, name) for name in _KEPT_OPTIONS}}
        experiment = resumed or history.begin(
            store, items, **facts, git=working_tree.describe_checkout(), code=working_tree.code_digest(store)
        )
        with experiment.appending() as add, progress("Replaying", len(items)) as advance:
            try:
                for result in replay_items(items, store, workers, ordering):
                    add(result)
                    advance(1)
            except (KeyboardInterrupt, RunopsyError):
                done = f"{len(experiment.results):,} of {view.counted(len(experiment.items))}"
                print(f"Kept {done}; go on with `runopsy replay --resume {experiment.id}`.", file=sys.stderr)
                raise
    return present(options, experiment.document())


def _resumable(options: argparse.Namespace, store: Store) -> history.Experiment:
    experiment = history.find(store, options.resume)
    if options.dataset not in (None, experiment.header.get("dataset")):
        raise RunopsyError(f"Replay {experiment.id} is not of the dataset {options.dataset}; see `--list`.")
    if experiment.remaining:
        then, now = experiment.header["git"], working_tree.describe_checkout()
        moved = any(then[key] != now[key] for key in ("commit", "diff"))
        if moved or experiment.header["code"] != working_tree.code_digest(store):
            raise Refused(f"The code has changed since replay {experiment.id} began; start a new replay.")
        vars(options).update(experiment.header["options"])
    return experiment


def _preview(item: Item, store: Store, ordering: Ordering) -> Document:
    row: Document = {"name": item.name, "run": item.run, "title": "", "status": "planned", "error": None}
    try:
        source = open_item(item, store).run
        row |= {"run": source.id, "title": source.header.title}
        ordering(source)
    except (RunopsyError, OSError) as error:
        row["error"] = describe_failure(error)
    return row


def _dry_run(
    options: argparse.Namespace, facts: dict[str, Any], rows: list[Document], plan: live_plan.ReplayPlan | None
) -> int:
    document = {"version": 1, "status": "planned", **facts, "total": len(rows), **dict.fromkeys(STATUSES, 0)}
    document |= {"items": rows, "plan": plan and to_document(plan)}

    def text(colour: bool) -> str:
        return (f"{view.render_replay_plan(plan, colour)}\n\n" if plan else "") + view.render_dry_run(document)

    report(options, lambda: document, text)
    return 0
