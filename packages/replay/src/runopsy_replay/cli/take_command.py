"""Write a run's final files to a new folder, or to a new branch. Your HEAD, index and files stay as they are."""

import argparse

from runopsy_replay.cli.common import finish
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.use_cases.taking import TakeRequest, take


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, TakeRequest)


def run(options: argparse.Namespace) -> int:
    return finish(options, take(options.project, read_request(options, TakeRequest)))
