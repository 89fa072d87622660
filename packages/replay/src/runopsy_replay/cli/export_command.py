"""Write a run or a fork in another tool's format."""

import argparse
import sys

from runopsy_replay.cli.common import finish
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.text.json_output import write_line
from runopsy_replay.use_cases.exchanging import ExportRequest, export


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ExportRequest)


def run(options: argparse.Namespace) -> int:
    exported = export(options.project, read_request(options, ExportRequest))
    if exported.file:
        return finish(options, exported)
    write_line(exported.pieces(), sys.stdout)
    return 0
