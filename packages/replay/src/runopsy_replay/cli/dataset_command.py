"""Keep a named set of runs as bundles, in a folder that can be committed."""

import argparse
import os

from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.common import report
from runopsy_replay.suites import datasets
from runopsy_replay.suites.items import recorded_runs
from runopsy_replay.text.amounts import counted
from runopsy_replay.text.terminal import clean, table


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("add", "list", "rm"), help="add runs, list datasets or items, remove items")
    parser.add_argument("name", nargs="?", metavar="NAME", help="the dataset; with a slash in it, its folder")
    parser.add_argument("runs", nargs="*", default=[], metavar="RUN", help="runs to add, or items to remove")
    parser.add_argument("--all", action="store_true", help="add every recorded run of the store")


def run(options: argparse.Namespace) -> int:
    project = options.project
    if options.action == "list" and options.name is None:
        found = [
            (name, len(datasets.files_in(datasets.folder_of(project, name)))) for name in datasets.all_names(project)
        ]
        lines = table((name, counted(items)) for name, items in found) or ["There is no dataset yet."]
        report(options, lambda: [{"name": name, "items": items} for name, items in found], lambda _: "\n".join(lines))
        return 0
    if options.action != "list" and not (options.name and (options.runs or (options.all and options.action == "add"))):
        raise RunopsyError(f"Name the dataset and its runs: `runopsy dataset {options.action} NAME RUN...`.")
    locate = datasets.folder_of if options.action == "add" else datasets.existing
    folder, store = locate(project, options.name), project.store
    changed: dict[str, list[str]] = {}
    if options.action == "add":
        names = [*options.runs, *(recorded_runs(store) if options.all else ())]
        changed["added"] = datasets.add_runs(folder, map(store.load, names))
    elif options.action == "rm":
        changed["removed"] = datasets.remove_items(folder, options.runs)
    items = [file.stem for file in datasets.files_in(folder)]
    said = "".join(f"{verb.capitalize()} {counted(len(names))}. " for verb, names in changed.items())
    lines = [*([] if changed else items), f"{said}{os.path.relpath(folder)} holds {counted(len(items))}."]
    document = {"name": folder.name, "folder": str(folder), "items": items, **changed}
    report(options, lambda: document, lambda _: "\n".join(map(clean, lines)))
    return 0
