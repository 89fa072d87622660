"""Serve the store to a coding agent, as an MCP server on standard input and output. A person approves each plan."""

import argparse
import importlib.util

from runopsy_core.errors import RunopsyError, needs_extra
from runopsy_replay.text.typed import count


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--approve",
        type=str.lower,
        choices=("ask", "sandboxed"),
        default="ask",
        help="sandboxed: approve now the plans that run in the sandbox and allow, repeat and open nothing",
    )
    parser.add_argument("--max-tokens", type=count, metavar="N", help="what all such plans may use together")


def run(options: argparse.Namespace) -> int:
    if (options.approve == "sandboxed") != (options.max_tokens is not None):
        raise RunopsyError(
            "An approval in advance needs a ceiling; give --approve sandboxed and --max-tokens together."
        )
    if importlib.util.find_spec("mcp") is None:
        raise RunopsyError(needs_extra("The MCP server", "mcp"))
    from runopsy_replay.mcp_server.server import serve

    serve(options.project, options.max_tokens)
    return 0
