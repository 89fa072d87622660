"""Run a command and record its model, tool and HTTP calls. Exits as the command did."""

import argparse
import contextlib
import ctypes
import sys
from pathlib import Path

from runopsy_adapter.gateway.choosing import needs_gateway, other_clients
from runopsy_adapter.home_paths import home_folder
from runopsy_adapter.recording.commands import RecordOrder, record_command
from runopsy_adapter.tags import read_tags
from runopsy_core.errors import RunopsyError
from runopsy_core.store.layout import Layout
from runopsy_replay.views.run_summary import summary_lines


def configure(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--workspace", metavar="DIR", help="the folder to checkpoint (default: this one)")
    where.add_argument("--no-workspace", action="store_true", help="take no checkpoints")
    parser.add_argument(
        "--checkpoints",
        choices=("start", "steps"),
        default="steps",
        help="keep the workspace's files only at the start, or after each step that may write (default)",
    )
    parser.add_argument("--hashes-only", action="store_true", help="keep digests, not arguments, results or files")
    parser.add_argument("--tag", action="append", default=[], metavar="K=V", help="label the run, to find it by")
    parser.add_argument(
        "--gateway",
        action=argparse.BooleanOptionalAction,
        help="record its HTTP from outside its process (default: if it is not Python)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- CMD", help="the command to run")


def _default_workspace() -> str | None:
    if not Path(home_folder()).is_relative_to(Path.cwd()):
        return "."
    print("runopsy: this folder holds your home, so its files are not kept; --workspace . keeps them.", file=sys.stderr)
    return None


def _forget_command_line() -> None:
    """Show as `runopsy record` alone, or a program that looks for other copies of itself would find us."""
    if sys.platform == "linux" and "record" in sys.orig_argv:
        start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
        if start:
            ctypes.memmove(start, b"runopsy\0record".ljust(end - start, b"\0"), end - start)


def run(options: argparse.Namespace) -> int:
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        raise RunopsyError("Name the command to record, as in `runopsy record -- python agent.py`.")
    order = RecordOrder(
        command,
        store=Layout(options.store),
        workspace=None if options.no_workspace else options.workspace or _default_workspace(),
        checkpoints=options.checkpoints,
        hashes_only=options.hashes_only,
        echo=sys.stderr if options.json else sys.stdout,
        tags=read_tags(options.tag),
    )
    _forget_command_line()
    if needs_gateway(command) if options.gateway is None else options.gateway:
        from runopsy_adapter.gateway.recording import record_through_gateway

        run_id, exit_code = record_through_gateway(order)
    else:
        run_id, exit_code = record_command(order, other_clients(command))
    print(f"runopsy: recorded run {run_id}; see it with `runopsy show {run_id[:8]}`.", file=sys.stderr)
    with contextlib.suppress(OSError):  # The command may have removed the store.
        for line in summary_lines(order.store.run_folder(run_id)):
            print(f"runopsy: {line}", file=sys.stderr)
    if options.json:
        print(f'{{"run": "{run_id}", "exit_code": {exit_code}}}')
    return exit_code
