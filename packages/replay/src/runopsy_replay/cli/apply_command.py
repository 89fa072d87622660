"""Show a saved plan, ask for approval, and run it. A plan is good once; an interrupted experiment resumes."""

import argparse
import dataclasses
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Run, Store
from runopsy_replay.cli import page_flags
from runopsy_replay.cli.common import EXIT_CODES, add_yes, console, prose_stream, report
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.forks.owner.fork import RunOptions
from runopsy_replay.operations.applying import SAMPLED
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import Spread
from runopsy_replay.planning.documents import Document, read_document
from runopsy_replay.text.progress import logged_progress
from runopsy_replay.text.terminal import ask_about_call, clean
from runopsy_replay.use_cases.forking import Execution, execute_plan
from runopsy_replay.views.outcome import fork_document, render_fork, render_hold


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a plan saved by `runopsy plan -o`")
    add_execution(parser)


def add_execution(parser: argparse.ArgumentParser) -> None:
    add_yes(parser)
    add_flags(parser, Spread)
    page_flags.add_html(parser)


def _project_for(document: Document, options: argparse.Namespace) -> Project:
    project: Project = options.project
    store = project.store
    is_here = store.run_folder(str(document.get("run"))).is_dir()
    elsewhere = not options.store and not is_here and isinstance(document.get("store"), str)
    return dataclasses.replace(project, store=Store(document["store"])) if elsewhere else project


def run(options: argparse.Namespace) -> int:
    if options.file.suffix == ".repro":
        raise RunopsyError(f"{options.file} is a bundle, not a plan; run it with `runopsy repro`.")
    document = read_document(options.file)
    return execute(options, document, _project_for(document, options))


def execute(options: argparse.Namespace, document: Document, project: Project) -> int:
    is_sampled = document.get("kind") in SAMPLED
    if not is_sampled and (options.html or options.scheduler):
        raise RunopsyError("--html and --scheduler are for an experiment; `runopsy diff last --html` shows one fork.")
    fork = RunOptions(echo=prose_stream(options), ask=ask_about_call())
    around = Execution(console(options).approve, fork, read_request(options, Spread), logged_progress)
    try:
        result = execute_plan(project, document, around)
    except KeyboardInterrupt:
        if is_sampled:
            print("The finished forks are kept: the same command goes on from here.", file=sys.stderr)
        raise
    if isinstance(result, Run):
        if options.json and result.held:
            print("\n".join(render_hold(result)), file=sys.stderr)
        elif options.json and result.stop and result.status == "interrupted":
            print(clean(result.stop["reason"]), file=sys.stderr)
        report(options, lambda: fork_document(result), lambda colour: render_fork(result, colour))
        return EXIT_CODES.get(result.status, 1)
    report(options, lambda: result, lambda _: str(result))
    if options.html:
        from runopsy_replay.pages.reports import report_page

        page_flags.write_page(options, report_page(result, project.store.load(result.run)))
    return 0
