"""`--check` and `--judge`, which mean the same on every command."""

import argparse

from runopsy_core.errors import RunopsyError
from runopsy_replay.comparing.judge_checks import Question


def question_text(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("it is empty")
    return text.strip()


def add_check(group: "argparse._ActionsContainer") -> None:
    said = "a command that exits with 0 for a good run; it runs in the workspace, with the run's id in RUNOPSY_RUN"
    group.add_argument("--check", type=question_text, metavar="CMD", help=said)
    said = "a check that a model answers; yes passes"
    group.add_argument("--judge", type=question_text, metavar="QUESTION", help=said)
    group.add_argument("--judge-model", default="", metavar="NAME", help="the model that answers --judge")


def read_check(options: argparse.Namespace) -> str | None:
    if options.judge and options.check:
        raise RunopsyError("Give --check or --judge, not both; a check can call `runopsy judge` itself.")
    if options.judge_model and not options.judge:
        raise RunopsyError("--judge-model names the model for a question; add --judge QUESTION.")
    check: str | None = Question(options.judge, options.judge_model).command if options.judge else options.check
    return check
