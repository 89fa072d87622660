"""Read other tools' traces into the store. Importing a file twice adds nothing."""

import argparse
from pathlib import Path

from runopsy_adapter.importers import import_file
from runopsy_core.store import Store
from runopsy_replay.cli.common import report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--format", type=str.lower, metavar="NAME", help="default: recognised by content")


def run(options: argparse.Namespace) -> int:
    results = [import_file(Store(options.store), path, options.format) for path in options.files]
    formats, runs = (",".join(sorted({name for name, _ in results})), [run for _, runs in results for run in runs])
    said = f"Imported {len(runs)} run{'s' * (len(runs) != 1)} ({formats}): {' '.join(runs)}"
    report(options, lambda: {"format": formats, "runs": runs}, lambda _: said)
    return 0
