"""Small bundles made in memory."""

import os
import time

from runopsy_core.store.blobs import content_digest
from runopsy_core.values.encoding import encode
from runopsy_replay.bundles import building


def from_events(events, *, entry, databases, flags=(), settings=(), unhooked=(), complete=True, expires_in=None):
    run = building._gather(events)
    run.entry, run.header = entry, {"id": os.urandom(6).hex(), "kind": "agent", "started": time.time()}
    bundle = building._finish([run], databases, complete, unhooked, expires_in)
    bundle.flags, bundle.settings = dict(flags), dict(settings)
    return bundle


def make(result=None, *, kwargs=None, rows=(), files=None, error=None, **options):
    entry = {"kind": "function", "target": "app:main", "file": "/srv/app/app.py", "cwd": "/srv/app", "args": []}
    events = [
        {"t": "call", "i": 1, "k": "tool", "n": "lookup", "args": {}},
        {"t": "done", "i": 1, "s": "ok", "r": encode(result)},
        {"t": "end", "status": "failed", "error": encode(error or KeyError("tier"))},
    ]
    databases = [{"dialect": "sqlite", "tables": [{"name": "customers", "rows": list(rows)}]}] if rows else []
    bundle = from_events(events, entry={**entry, "kwargs": kwargs or {}}, databases=databases, **options)
    if files:
        bundle.files = {content_digest(content): content for content in files.values()}
        delta = {path: ["f", 0o644, content_digest(content)] for path, content in files.items()}
        bundle.run.checkpoints = [{"when": "start", "i": 0, "files": delta}]
    return bundle
