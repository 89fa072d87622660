"""The flags of `scenario serve` and `scenario remote`."""

import argparse
import os
import re
import shlex
from pathlib import Path

from runopsy_replay.drills.hosting import TOKEN_VARIABLE, Binding, Hosting, Limits, megabytes
from runopsy_replay.text.typed import count, duration, size


def _address(text: str) -> Binding:
    match = re.fullmatch(r"(?:\[([\da-fA-F:.]+)\]|([\w.-]+)):(\d{1,5})", text.strip())
    if match is None or int(match[3]) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 127.0.0.1:8700")
    return Binding(match[1] or match[2], int(match[3]))


def _command(text: str) -> list[str]:
    if not (words := shlex.split(text)):
        raise argparse.ArgumentTypeError("the command is empty")
    return words


def add_hosting(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"Callers of the control plane send the value of {TOKEN_VARIABLE} as a bearer token."
    parser.add_argument("folders", nargs="*", type=Path, metavar="FOLDER", help="offer these scenarios or packs too")
    for flag, default, said in (("--bind", 8700, "the control plane"), ("--ssh-bind", 8722, "the SSH endpoint")):
        said += " (default: %(default)s)"
        parser.add_argument(flag, type=_address, default=f"127.0.0.1:{default}", metavar="HOST:PORT", help=said)
    parser.add_argument("--beyond-loopback", action="store_true", help="allow addresses that other machines reach")
    parser.add_argument("--ssh-address", type=_address, metavar="HOST:PORT", help="what trainees are told to reach")
    parser.add_argument(
        "--show", action="append", type=Path, default=[], metavar="PATH", help="let trainees read this path too"
    )
    limits, usual = parser.add_argument_group("limits"), Limits()
    for name, kind, metavar, said in (
        ("sessions", count, "N", f"waiting or active at once (default: {usual.sessions})"),
        ("ttl", duration, "TIME", f"the longest life of a session (default: {usual.ttl / 3600:g}h)"),
        ("processes", count, "N", f"a session's processes and threads (default: {usual.processes})"),
        ("memory", size, "SIZE", f"a session's memory (default: {megabytes(usual.memory)})"),
        ("disk", size, "SIZE", f"a session's files (default: {megabytes(usual.disk)})"),
        ("transcript", size, "SIZE", f"a session's transcript (default: {megabytes(usual.transcript)})"),
    ):
        limits.add_argument(f"--max-{name}", type=kind, default=getattr(usual, name), metavar=metavar, help=said)


def hosting_from(options: argparse.Namespace) -> Hosting:
    return Hosting(
        token=os.environ.get(TOKEN_VARIABLE, "").strip(),
        control=options.bind,
        ssh=options.ssh_bind,
        advertised=options.ssh_address,
        beyond_loopback=options.beyond_loopback,
        folders=options.folders,
        shown=options.show,
        limits=Limits(*(getattr(options, f"max_{name}") for name in Limits._fields)),
    )


def add_remote(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", required=True, metavar="USER@HOST", help="anything that your ssh takes as a host")
    parser.add_argument("--ssh", type=_command, default="ssh", metavar="COMMAND", help="such as 'ssh -p 2222 -i KEY'")
    parser.add_argument("--runopsy", default="runopsy", metavar="COMMAND", help="how to start runopsy there")
    parser.add_argument("--folder", metavar="DIR", help="the project's folder there (default: the home folder)")
