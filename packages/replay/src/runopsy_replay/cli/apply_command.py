"""Show a saved plan, ask for approval, and run it. A plan is good once; an interrupted experiment resumes."""

import argparse
import dataclasses
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Store
from runopsy_replay.cli import experiment_flags, page_flags
from runopsy_replay.cli.common import EXIT_CODES, add_workers, add_yes, prose_stream, report, seek_approval
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.operations.applying import SAMPLED, apply_plan
from runopsy_replay.operations.project import Project
from runopsy_replay.planning.documents import Document, read_document
from runopsy_replay.text.terminal import ask_about_call
from runopsy_replay.views.outcome import fork_document, render_fork, render_hold


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a plan saved by `runopsy plan -o`")
    add_yes(parser)
    add_workers(parser)
    page_flags.add_html(parser)


def _project_for(document: Document, options: argparse.Namespace) -> Project:
    project: Project = options.project
    store = project.store
    elsewhere = not options.store and document.get("run") not in store.ids() and isinstance(document.get("store"), str)
    return dataclasses.replace(project, store=Store(document["store"])) if elsewhere else project


def run(options: argparse.Namespace) -> int:
    if options.file.suffix == ".repro":
        raise RunopsyError(f"{options.file} is a bundle, not a plan; run it with `runopsy repro`.")
    document = read_document(options.file)
    if document.get("kind") in SAMPLED:
        return experiment_flags.execute(options, document, _project_for(document, options))
    if options.html or options.scheduler:
        raise RunopsyError("--html and --scheduler are for an experiment; `runopsy diff last --html` shows one fork.")
    around = RunOptions(echo=prose_stream(options), ask=ask_about_call())
    fork = apply_plan(_project_for(document, options), document, lambda plan: seek_approval(options, plan.text), around)
    if options.json and fork.held:
        print("\n".join(render_hold(fork)), file=sys.stderr)
    report(options, lambda: fork_document(fork), lambda colour: render_fork(fork, colour))
    return EXIT_CODES.get(fork.status, 1)
