"""Read other tools' traces, or bundles, into the store. Importing a file twice adds nothing."""

import argparse

from runopsy_replay.cli.common import finish
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.use_cases.exchanging import ImportRequest, import_runs


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ImportRequest)


def run(options: argparse.Namespace) -> int:
    return finish(options, import_runs(options.project, read_request(options, ImportRequest)))
