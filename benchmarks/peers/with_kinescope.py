import sqlite3
from pathlib import Path

import kinescope
from work import asker, openai_client, shop

CALLS = 200


def ask():
    return asker(openai_client(http_client=kinescope.http_client()))


def record(work):
    with kinescope.record("work"):
        work(ask(), kinescope.tool)


def survived():
    return sqlite3.connect(next(Path().rglob("*.db"))).execute("select count(*) from events").fetchone()[0]


def record_and_fork():
    with kinescope.record("work") as recording:
        shop(ask(), kinescope.tool)
    with kinescope.fork(recording.run_id, at=1, override={"output": {"status": "other"}}):
        shop(ask(), kinescope.tool)
