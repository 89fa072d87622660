"""Run a bundle against this checkout's code, isolated, and offline unless you give --live-model.

Exits with 1 while it fails in the same way, with 0 once it passes, and with 2 if it cannot tell.
"""

import argparse
import sys

from runopsy_replay.cli.common import console, finish
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.text.terminal import clean
from runopsy_replay.use_cases.reproducing import ReproRequest, repro


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ReproRequest)


def run(options: argparse.Namespace) -> int:
    result = repro(options.project, read_request(options, ReproRequest), console(options))
    for line in result.errors.splitlines()[-60:]:
        print(clean(line), file=sys.stderr)
    return finish(options, result)
