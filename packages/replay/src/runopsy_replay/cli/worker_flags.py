"""The flags of every command that runs many forks."""

import argparse

from runopsy_replay.cli.common import add_jobs


def add_workers(parser: argparse.ArgumentParser) -> None:
    add_jobs(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, such as tcp://127.0.0.1:8786")
