"""List a run's tools with their effects and why. With --write, a team decides once, in runopsy.toml."""

import argparse
import json
from pathlib import Path

from runopsy_core.settings import FILE_NAME
from runopsy_replay.cli.common import add_run, report
from runopsy_replay.operations.tool_listing import functions_to_name, list_tools, write_tools
from runopsy_replay.text.terminal import table


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--write",
        action="store_true",
        help="add the guessed effects, and the functions found, to runopsy.toml, for you to review",
    )


def run(options: argparse.Namespace) -> int:
    settings = options.project.settings
    tools = list_tools(options.project.store.load(options.run), options.project.policy)
    functions, closing = functions_to_name(tools, settings), []
    line = f"functions = {json.dumps(functions)}"
    if options.write:
        path = settings.path or Path(FILE_NAME)
        closing = [
            "",
            f"Added {write_tools(tools, functions, path)} to [tools] in {path}; review them. Names may be globs.",
        ]
        closing += [f"It now has {line}; record again to use that."] if functions else []
    elif functions:
        advice = f"To keep these functions from running again in a fork, add this to {FILE_NAME} (--write does):"
        closing = ["", advice, "  [tools]", f"  {line}"]
    rows = [(tool.name, f"{tool.calls:,}x", tool.effect, tool.reason) for tool in tools]
    report(
        options,
        lambda: [tool._asdict() for tool in tools],
        lambda colour: "\n".join([*(table(rows, colour=colour, wrap=True) or ["The run called no tool."]), *closing]),
    )
    return 0
