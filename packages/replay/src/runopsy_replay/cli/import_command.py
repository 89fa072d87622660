"""Read other tools' traces, or bundles, into the store. Importing a file twice adds nothing."""

import argparse
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.common import finish
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.use_cases.exchanging import ImportRequest, import_runs


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ImportRequest)


def run(options: argparse.Namespace) -> int:
    request = read_request(options, ImportRequest)
    result = import_runs(options.project, request)
    if result.sessions and not options.json and sys.stdin.isatty() and sys.stdout.isatty():
        print(result.text)
        chosen = Path(result.sessions[_choose(len(result.sessions))]["path"])
        result = import_runs(options.project, request.model_copy(update={"files": [chosen]}))
    return finish(options, result)


def _choose(count: int) -> int:
    print("Import which one? [1] ", end="", flush=True)
    line = sys.stdin.readline()
    if not line or (answer := line.strip() or "1") not in map(str, range(1, count + 1)):
        raise RunopsyError(f"Nothing was imported; answer with a number from 1 to {count}.")
    return int(answer) - 1
