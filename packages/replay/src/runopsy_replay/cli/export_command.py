"""Write a run or a fork in another tool's format."""

import argparse
import sys
from pathlib import Path

from runopsy_adapter.exporters import atif, messages, otlp
from runopsy_core.errors import RunopsyError
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.text.json_output import json_pieces, write_line

_FORMATS = {"otlp": otlp.export, "atif": atif.export, "messages": messages.export}


def _format(text: str) -> str:
    """`import` calls this format `otel`."""
    return "otlp" if text.lower() == "otel" else text.lower()


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--format", type=_format, choices=_FORMATS, default="otlp", help="default: otlp")
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: standard output")
    parser.add_argument(
        "--bare", action="store_true", help="only the format's own fields, without the exact steps for `runopsy import`"
    )


def run(options: argparse.Namespace) -> int:
    source = options.project.store.load(options.run)
    if source.header.payloads == "hashes":
        raise RunopsyError(f"Run {source.id} holds hashes only, so there is nothing to export; record with payloads.")
    # OTLP's file form is one document a line. ASCII, so that recorded text cannot drive a terminal.
    pieces = json_pieces(
        _FORMATS[options.format](source, not options.bare), indent=None if options.format == "otlp" else 2
    )
    if options.output is None:
        write_line(pieces, sys.stdout)
        return 0
    with options.output.open("w") as file:
        write_line(pieces, file)
    document = {"run": source.id, "format": options.format, "file": str(options.output)}
    report(options, lambda: document, lambda _: f"Wrote run {source.id} to {options.output} ({options.format}).")
    return 0
