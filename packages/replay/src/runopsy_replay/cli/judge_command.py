"""Ask a model a yes-or-no question about a run. Exits with 0 for yes and 1 for no. The answer is only an opinion."""

import argparse
import os

from runopsy_core.store.runs import Store
from runopsy_replay.asking.opinions import opinion_on
from runopsy_replay.cli.common import report
from runopsy_replay.comparing.judge_checks import Question, opinion_words
from runopsy_replay.text.terminal import clean
from runopsy_replay.text.typed import words


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("question", type=words, metavar="QUESTION", help="one to which yes means good")
    parser.add_argument("--run", metavar="RUN", help="the run to judge (default: RUNOPSY_RUN, or the last)")
    parser.add_argument("--run-store", metavar="DIR", help=argparse.SUPPRESS)
    parser.add_argument("--model", default="", metavar="NAME", help="the model's name, as its provider spells it")


def run(options: argparse.Namespace) -> int:
    store = Store(options.run_store) if options.run_store else options.project.store
    judged = store.load(options.run or os.environ.get("RUNOPSY_RUN") or "last")
    opinion = opinion_on(options.project, judged, Question(options.question, options.model))
    said = opinion_words(opinion.passed, opinion.model, opinion.reason)
    report(options, lambda: {"run": judged.id, "opinion": True, **opinion._asdict()}, lambda _: clean(said))
    return int(not opinion.passed)
