"""Free space. Alone it removes forks' workspaces, unused objects and spent experiments; with a limit, runs too.

A run stays while it is being recorded, or while a fork that stays needs it. A fix's files go after its runs.
"""

import argparse
import contextlib
from collections.abc import Sequence

from runopsy_core.maintenance import Removal, collect
from runopsy_core.store.layout import INDEX, Layout
from runopsy_replay.cli.common import report
from runopsy_replay.text.terminal import clean
from runopsy_replay.text.typed import duration, size


def forgetting(store: Layout, runs: list[str]) -> contextlib.AbstractContextManager[object]:
    if not (store.path / INDEX).is_dir():
        return contextlib.nullcontext()
    from runopsy_replay.finding.run_index import without_runs

    return without_runs(store, runs)


def _age(text: str) -> float:
    if text.strip().replace(".", "").isdecimal() and float(text):
        raise argparse.ArgumentTypeError(f"{text!r} needs a unit, as in {text}d or {text}h")
    return duration(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--older-than", type=_age, metavar="TIME", help="remove runs older than this, such as 30d")
    parser.add_argument(
        "--max-size", type=size, metavar="SIZE", help="remove the oldest runs down to this, such as 2GB"
    )
    parser.add_argument("--bundles", action="append", default=[], metavar="FOLDER", help="remove expired bundles there")
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and remove nothing")


def report_removal(
    options: argparse.Namespace, removal: Removal, verb: str = "Removed", bundles: Sequence[str] = ()
) -> None:
    counts = f"{len(removal.runs)} run(s), {len(removal.workspaces)} workspace(s), "
    counts += f"{len(removal.experiments)} experiment(s) and {len(removal.fixes)} fix(es)"
    said = f"{verb} {counts}: {removal.freed / 1e6:.1f} MB."
    lines = [*removal.runs, *(f"expired: {clean(name)}" for name in bundles), said]
    report(options, lambda: {**removal._asdict(), "bundles": list(bundles)}, lambda _: "\n".join(lines))


def run(options: argparse.Namespace) -> int:
    from runopsy_replay.bundles import expiry

    store, dry_run = Layout(options.store), options.dry_run
    expired = expiry.sweep_imported(store, dry_run=dry_run)
    bundles = [name for folder in options.bundles for name in expiry.sweep(folder, dry_run=dry_run)]
    removal = collect(
        store, older_than=options.older_than, max_bytes=options.max_size, dry_run=dry_run, forgetting=forgetting
    )
    removal = removal._replace(runs=list(dict.fromkeys([*expired, *removal.runs])))
    report_removal(options, removal, "Would remove" if dry_run else "Removed", bundles)
    return 0
