"""Print a run's steps."""

import argparse
import sys

from runopsy_replay.cli import page_flags
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.finding.search import thread_turns
from runopsy_replay.finding.transcript import transcript_of
from runopsy_replay.text.json_output import json_pieces, write_line
from runopsy_replay.text.terminal import clean
from runopsy_replay.views.conversation import render_transcripts
from runopsy_replay.views.runs import render_run, run_document
from runopsy_replay.views.steps import step_document


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--at", metavar="STEP", help="print this one step in full")
    form.add_argument("--conversation", action="store_true", help="print who said what")
    form.add_argument("--thread", action="store_true", help="print the conversation of every turn of the run's thread")
    page_flags.add_html(parser)


def run(options: argparse.Namespace) -> int:
    shown = options.project.store.load(options.run)
    at = None if options.at is None else shown.find(options.at).index
    if options.conversation:
        said = transcript_of(shown)
        report(options, said.document, lambda colour: render_transcripts([said], colour))
    elif options.thread:
        turns = [transcript_of(turn) for turn in thread_turns(shown)]
        document = {"thread": shown.lineage[-1].tags.get("thread"), "turns": [turn.document() for turn in turns]}
        report(options, lambda: document, lambda colour: render_transcripts(turns, colour))
    elif at is None:
        report(options, lambda: run_document(shown), lambda colour: render_run(shown, colour))
    elif options.json:
        report(options, lambda: step_document(shown.step(at)), lambda _: "")
    else:
        pieces = json_pieces(step_document(shown.step(at)), indent=2, ensure_ascii=False)
        write_line(("\n".join(map(clean, piece.split("\n"))) for piece in pieces), sys.stdout)
    if options.html:
        from runopsy_replay.pages.timelines import run_page

        page_flags.write_page(options, run_page(shown, at))
    return 0
