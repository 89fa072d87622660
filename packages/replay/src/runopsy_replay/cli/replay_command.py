"""Replay many runs against today's code, and say which are the same, which changed, and which errored.

With neither runs nor a dataset, every recorded run of the store is replayed.
"""

import argparse
from functools import partial

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.cloud_flags import CloudOptions
from runopsy_replay.cli.common import console, finish, report
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.suites import history
from runopsy_replay.suites import render as view
from runopsy_replay.use_cases.replaying import ReplayRequest, replay_runs, reported
from runopsy_replay.views.command_lines import flag_of


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ReplayRequest)
    past = parser.add_argument_group("past replays (ID may be `last` or `previous`)").add_mutually_exclusive_group()
    past.add_argument("--list", action="store_true", help="list them")
    past.add_argument("--show", metavar="ID", help="report one again")
    past.add_argument("--compare", nargs=2, metavar="ID", help="list the items that ended differently in two")
    add_flags(parser, CloudOptions)


def run(options: argparse.Namespace) -> int:
    request, there = read_request(options, ReplayRequest), read_request(options, CloudOptions)
    if there.cloud:
        from runopsy_replay.cli.cloud_replay import replay_in_cloud

        return replay_in_cloud(options, request, there)
    if stray := next((name for name, value in there if value), None):
        raise RunopsyError(f"{flag_of(stray)} is for a replay on GitHub Actions; add --cloud.")
    if request.resume and (options.list or options.compare or options.show):
        raise RunopsyError("--resume is not allowed with --list, --show or --compare; give one of them.")
    store = options.project.store
    if options.list:
        past = history.experiments(store)
        documents = [experiment.document() for experiment in past]
        report(options, lambda: list(map(history.summary, past)), lambda colour: view.render_history(documents, colour))
        return 0
    if options.compare:
        return _compare(options, *(history.find(store, name) for name in options.compare))
    if options.show is not None:
        return finish(options, reported(history.find(store, options.show).document(), request))
    return finish(options, replay_runs(options.project, request, console(options)))


def _compare(options: argparse.Namespace, left: history.Experiment, right: history.Experiment) -> int:
    moved = history.compare(left, right)
    alike = len(left.results | right.results) - len(moved)
    document = {"left": history.summary(left), "right": history.summary(right), "alike": alike, "moved": moved}
    report(options, lambda: document, partial(view.render_comparison, left.document(), right.document(), moved, alike))
    return 0
