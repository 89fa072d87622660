"""Free space. Alone it removes finished forks' workspaces and unused objects; with a limit, runs too.

A run stays while it is being recorded, or while a fork that stays needs it.
"""

import argparse

from runopsy_core.maintenance import Removal, collect
from runopsy_core.store import Store
from runopsy_replay.cli.common import duration, report, size


def _age(text: str) -> float:
    if text.strip().replace(".", "").isdecimal() and float(text):
        raise argparse.ArgumentTypeError(f"{text!r} needs a unit, as in {text}d or {text}h")
    return duration(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--older-than", type=_age, metavar="TIME", help="remove runs older than this, such as 30d")
    parser.add_argument(
        "--max-size", type=size, metavar="SIZE", help="remove the oldest runs down to this, such as 2GB"
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")


def report_removal(options: argparse.Namespace, removal: Removal, verb: str = "Removed") -> None:
    counts = f"{len(removal.runs)} run(s) and {len(removal.workspaces)} workspace(s)"
    said = f"{verb} {counts}: {removal.freed / 1e6:.1f} MB."
    report(options, removal._asdict, lambda _: "\n".join([*removal.runs, said]))


def run(options: argparse.Namespace) -> int:
    removal = collect(
        Store(options.store), older_than=options.older_than, max_bytes=options.max_size, dry_run=options.dry_run
    )
    report_removal(options, removal, "Would remove" if options.dry_run else "Removed")
    return 0
