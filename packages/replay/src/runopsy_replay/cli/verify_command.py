"""Run today's code over a recording, with nothing live, and say whether it went as recorded."""

import argparse
import sys

from runopsy_replay.cli.common import add_run, report
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.operations.requests import Isolated
from runopsy_replay.operations.verifying import verify_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_flags(parser, Isolated)


def run(options: argparse.Namespace) -> int:
    asked = read_request(options, Isolated)
    result = verify_run(options.project.store.load(options.run), asked.isolation, asked.timeout, sys.stderr)
    if options.json and result.status != "ok":
        print(result, file=sys.stderr)
    report(options, result.document, lambda _: str(result))
    return {"ok": 0, "diverged": 1, "partial": 2}[result.status]
