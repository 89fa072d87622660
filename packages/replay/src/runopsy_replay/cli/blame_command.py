"""Search a failed run for the step that decided it, with forks and a control. No outside effect is performed."""

import argparse

from runopsy_replay.cli import apply_command
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.experiments.requests import BlameRequest
from runopsy_replay.planning.documents import to_document
from runopsy_replay.use_cases.forking import plan_blame


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, BlameRequest)
    apply_command.add_execution(parser)


def run(options: argparse.Namespace) -> int:
    plan = plan_blame(options.project, read_request(options, BlameRequest))
    return apply_command.execute(options, to_document(plan), options.project)
