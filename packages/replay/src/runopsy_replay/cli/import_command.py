"""Read other tools' traces, or bundles, into the store. Importing a file twice adds nothing."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from runopsy_adapter.importers.files import FORMATS, Imported, NotATrace, find_traces, format_named, import_file
from runopsy_core.errors import RunopsyError
from runopsy_core.secrets.redaction import Redactor
from runopsy_replay.cli.common import add_identities, report
from runopsy_replay.operations.project import Project
from runopsy_replay.text.progress import progress
from runopsy_replay.text.ranges import some
from runopsy_replay.text.terminal import clean

_BUNDLE = "repro"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a trace, or a folder to look through")
    parser.add_argument(
        "--format", type=str.lower, metavar="NAME", help=f"{', '.join(FORMATS)}; default: recognised by content"
    )
    add_identities(parser)


def _import(
    project: Project, path: Path, wanted: str | None, identities: list[str], advance: Callable[[float], None]
) -> Imported:
    from runopsy_replay.bundles.archive import is_bundle

    store = project.store
    if wanted == _BUNDLE or (wanted is None and path.is_file() and is_bundle(path)):
        from runopsy_replay.bundles.checkout import find_home
        from runopsy_replay.bundles.environment import variables_of
        from runopsy_replay.bundles.importing import import_bundle
        from runopsy_replay.bundles.openings import open_bundle

        bundle, before = open_bundle(path, store, "import", identities), set(store.ids())
        run = import_bundle(bundle, store, find_home(bundle, project.folder)).id
        # A fork may go live, so a stranger's file never chooses its addresses.
        if other := [f"{name}={text}" for name, text in variables_of(bundle).items() if os.environ.get(name) != text]:
            note = f"A fork gets your environment, and the run had: {shlex.join(other)}"
            print("runopsy:", clean(note), file=sys.stderr)
        return Imported(_BUNDLE, [run], int(run not in before))
    return import_file(store, path, wanted, advance, project.settings.redactor())


def run(options: argparse.Namespace) -> int:
    wanted = options.format if options.format == _BUNDLE else format_named(options.format)
    # Each path, and whether it was only found in a folder.
    paths = {found: True for path in options.files if path.is_dir() for found in find_traces(path)}
    paths |= {path: False for path in options.files if not path.is_dir()}
    results: dict[Path, Imported] = {}
    skipped: list[str] = []
    refused: list[str] = []
    with progress("Importing", sum(path.stat().st_size for path in paths if path.exists())) as advance:
        for path, in_folder in paths.items():
            try:
                results[path] = _import(options.project, path, wanted, options.identity, advance)
            except RunopsyError as error:
                if len(paths) == 1:
                    raise
                (skipped if in_folder and isinstance(error, NotATrace) else refused).append(str(error))
    notes = [f"{path}: {some(result.gaps)}." for path, result in results.items() if result.gaps]
    notes += [f"Skipped: {why.partition('; ')[0]}." for why in skipped[:20]] + refused
    redactor = Redactor()
    for note in notes:
        print("runopsy:", clean(redactor.text(note)), file=sys.stderr)
    if not results and not refused:
        places = some([str(path) for path in options.files])
        raise RunopsyError(f"There is no trace in {places}; the known formats are {', '.join(FORMATS)}.")
    if results:
        _report(options, results, skipped)
    return RunopsyError.exit_code if refused else 0


def _report(options: argparse.Namespace, results: dict[Path, Imported], skipped: list[str]) -> None:
    formats = ",".join(sorted({result.format for result in results.values()}))
    runs = list(dict.fromkeys(run for result in results.values() for run in result.runs))
    new = sum(result.new for result in results.values())
    files = [{"path": str(path), "format": r.format, "runs": r.runs, "gaps": r.gaps} for path, r in results.items()]
    known = f", {len(runs) - new} already in the store" * (new < len(runs))
    listed = " ".join(runs) if len(runs) <= 10 else "`runopsy runs` lists them."
    said = f"Imported {len(runs)} run{'s' * (len(runs) != 1)} ({formats}){known}: {listed}"
    document = {"format": formats, "runs": runs, "new": new, "files": files, "skipped": len(skipped)}
    report(options, lambda: document, lambda _: said)
