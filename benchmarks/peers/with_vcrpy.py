"""It records HTTP only."""

from pathlib import Path

import vcr
from work import asker, openai_client


def record(work):
    with vcr.use_cassette("cassette.yaml", record_mode="all"):
        work(asker(openai_client()), lambda function: function)


def survived():
    return sum(path.read_text().count("- request:") for path in Path().glob("cassette.yaml"))
