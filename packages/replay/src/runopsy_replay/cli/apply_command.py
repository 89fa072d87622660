"""Show a saved plan, ask for approval, and run it. A plan is good once; an interrupted experiment resumes."""

import argparse
import signal
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.store import Store
from runopsy_replay.applying import SAMPLED, apply_plan
from runopsy_replay.cli import experiment_flags, page_flags
from runopsy_replay.cli.common import EXIT_CODES, add_yes, prose_stream, report, seek_approval
from runopsy_replay.cli.worker_flags import add_workers
from runopsy_replay.execution.fork import Surroundings
from runopsy_replay.planning.documents import Document, read_document
from runopsy_replay.planning.plan import Plan
from runopsy_replay.views.outcome import fork_document, render_fork, render_hold
from runopsy_replay.views.plan import render_plan
from runopsy_replay.views.terminal import ask_about_call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a plan saved by `runopsy plan -o`")
    add_yes(parser)
    add_workers(parser)
    page_flags.add_html(parser)


def _store_for(document: Document, options: argparse.Namespace) -> Store:
    store = Store(options.store)
    elsewhere = not options.store and document.get("run") not in store.ids() and isinstance(document.get("store"), str)
    return Store(document["store"]) if elsewhere else store


def run(options: argparse.Namespace) -> int:
    def confirm(plan: Plan) -> None:
        seek_approval(options, lambda colour: render_plan(plan, colour))

    document = read_document(options.file)
    if document.get("kind") in SAMPLED:
        return experiment_flags.execute(options, document, _store_for(document, options))
    if options.html or options.scheduler:
        raise RunopsyError("--html and --scheduler are for an experiment; `runopsy diff last --html` shows one fork.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    around = Surroundings(echo=prose_stream(options), ask=ask_about_call())
    fork = apply_plan(document, _store_for(document, options), confirm, around)
    if options.json and fork.held:
        print("\n".join(render_hold(fork)), file=sys.stderr)
    report(options, lambda: fork_document(fork), lambda colour: render_fork(fork, colour))
    return EXIT_CODES.get(fork.status, 1)
