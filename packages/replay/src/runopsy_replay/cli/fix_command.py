"""Reproduce a bug, find the commit that brought it in and the line at fault, and propose a verified patch.

The plan is shown first. Your checkout is never written. Run the same command again to resume.
"""

import argparse
import os
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.common import add_jobs, add_yes, console, report
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.fix import job, resuming
from runopsy_replay.fix.intake import named_run
from runopsy_replay.fix.render import render_fix, render_fix_plan
from runopsy_replay.fix.request import STAGES, FixRequest
from runopsy_replay.isolation.backends import choose_isolation
from runopsy_replay.operations.requests import Checked, Isolated
from runopsy_replay.text.typed import count


def configure(parser: argparse.ArgumentParser) -> None:
    add, stage = parser.add_argument, {"type": str.lower, "choices": STAGES, "metavar": "STAGE"}
    add("bug", nargs="?", metavar="BUG", help="a sentence, a .md, .txt or .log file, a failed run, or a .repro file")
    add("--repro-cmd", metavar="CMD", help="the test: it exits with 0 when good, and 125 where it cannot tell")
    add("--repro-file", action="append", default=[], metavar="PATH", help="a further file that the test needs")
    add_flags(parser, Checked)
    add("--good", metavar="COMMIT", help="a commit without the bug (default: search for one)")
    add("--until", default="fix", help=f"the last stage to run: {', '.join(STAGES)}", **stage)  # type: ignore[arg-type]
    add("--from", dest="redo", help="do this stage and the later ones again", **stage)  # type: ignore[arg-type]
    add("--status", action="store_true", help="show where BUG, or the last bug, stands; nothing runs")
    add("--fresh", action="store_true", help="reuse nothing from earlier runs")
    add("-o", "--output", dest="out", type=Path, metavar="DIR", help="where the files go (default: in the store)")
    add("--test-cmd", dest="test", metavar="CMD", help="the whole suite")
    add("--setup-cmd", dest="setup", metavar="CMD", help="makes a fresh checkout ready; it may use the network")
    add("--build-cmd", dest="build", metavar="CMD", help="compiles, after a candidate's edits too; no network")
    add("--model", metavar="NAME", help="the model's name, as its provider spells it")
    add("--candidates", type=count, metavar="N", help="how many patches to try (default: 3)")
    add("--max-commits", type=count, metavar="N", help="how far back to search (default: 500)")
    add("--allow-path", action="append", default=[], metavar="PATH", help="let the commands write there")
    add_flags(parser, Isolated)
    add_jobs(parser)
    add_yes(parser)


def _request(options: argparse.Namespace) -> FixRequest:
    flags = {name: getattr(options, name) for name in ("test", "setup", "build", "model", "candidates", "max_commits")}
    return job.make_request(
        options.project,
        options.bug,
        repro_command=options.repro_cmd,
        repro_files=options.repro_file,
        check=read_request(options, Checked).check_command,
        good=options.good,
        allow_paths=options.allow_path,
        flags={**flags, "repro_timeout": options.timeout},
        until=options.until,
        jobs=min(64, options.jobs or os.cpu_count() or 1),
        sandboxed=choose_isolation(read_request(options, Isolated).isolation) == "sandbox",
    )


def _announce(stage: str) -> None:
    print(f"{stage}...", file=sys.stderr, flush=True)


def run(options: argparse.Namespace) -> int:
    project = options.project
    for lost in (summary.id for summary in project.store.summaries() if summary.kind == "unknown"):
        print(
            f"runopsy: run {lost} is damaged, and cannot be resumed; `runopsy rm {lost}` removes it.", file=sys.stderr
        )
    named = named_run(options.bug or "", project.store)
    if named and (asked := resuming.request_of(named)):
        document, results = (
            job.status(named, None) if options.status else job.export(project, named, asked, options.out)
        )
    elif options.status:
        document, results = job.status_of(project, None if options.bug is None else _request(options), options.out)
    elif options.bug is None:
        raise RunopsyError("Name the bug: a sentence, a .md, .txt or .log file, a failed run, or a .repro file.")
    else:
        planned = job.plan_job(project, _request(options), redo=options.redo, fresh=options.fresh, out=options.out)
        console(options).approve(lambda colour: render_fix_plan(planned, colour))
        document, results = job.run_job(planned, _announce)
    if options.json and document["message"]:
        print(render_fix(document, results), file=sys.stderr)
    report(options, lambda: document, lambda colour: render_fix(document, results, colour))
    return 0 if options.status or document["status"] == "ok" else 1
