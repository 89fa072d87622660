"""Write a run as a bundle, with pseudonyms for personal data, and replay it to see that it still goes the same way."""

import argparse
import sys

from runopsy_replay.cli.common import finish
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.text.terminal import clean
from runopsy_replay.use_cases.packing import PackRequest, pack


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, PackRequest)


def run(options: argparse.Namespace) -> int:
    packed = pack(options.project, read_request(options, PackRequest))
    if options.json and packed.changed_by:
        print(clean(packed.reason), file=sys.stderr)
    return finish(options, packed)
