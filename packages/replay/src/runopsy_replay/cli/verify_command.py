"""Run today's code over a recording, with nothing live, and say whether it went as recorded."""

import argparse
import sys

from runopsy_replay.cli.common import add_isolation, add_run, report
from runopsy_replay.operations.verifying import verify_run


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_isolation(parser)


def run(options: argparse.Namespace) -> int:
    result = verify_run(options.project.store.load(options.run), options.isolation, options.timeout, sys.stderr)
    document = {
        "run": result.run,
        "status": result.status,
        "divergence": result.divergence,
        "replay": result.replay.id,
        "not_compared": result.not_compared,
        "replaced_results": result.replaced_results,
        "tool_lines": result.tool_lines,
    }
    if options.json and result.status != "ok":
        print(result, file=sys.stderr)
    report(options, lambda: document, lambda _: str(result))
    return int(result.status == "diverged")
