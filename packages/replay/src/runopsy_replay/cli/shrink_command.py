"""Take rows, mocks, files and request fields out of a bundle, for as long as it fails in the same way."""

import argparse
import contextlib
from pathlib import Path
from typing import Annotated

from runopsy_core.errors import RunopsyError
from runopsy_replay.bundles import archive, encryption
from runopsy_replay.bundles.render import render_shrunk
from runopsy_replay.bundles.shrinking import MAX_REPLAYS, shrink
from runopsy_replay.cli.common import console, report
from runopsy_replay.cli.request_flags import add_flags, read_request
from runopsy_replay.forks.warm.parents import WarmParents
from runopsy_replay.operations.requests import Count, Option
from runopsy_replay.text import typed
from runopsy_replay.text.progress import progress
from runopsy_replay.use_cases.packing import Recipients
from runopsy_replay.use_cases.reproducing import BundleRequest, approved_bundle

_TIMEOUT_SECONDS = 120
"""A program that has lost part of its input may never end."""


class ShrinkRequest(BundleRequest):
    output: Annotated[Path | None, Option("default: NAME.min.repro, beside it", "FILE", short="-o")] = None
    max_replays: Annotated[Count, Option(f"default: {MAX_REPLAYS}", "N", typed.count)] = MAX_REPLAYS
    recipient: Recipients = []


def configure(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, ShrinkRequest)


def run(options: argparse.Namespace) -> int:
    request = read_request(options, ShrinkRequest)
    if request.recipient:
        encryption.parse_recipients(request.recipient)
    elif encryption.is_encrypted(archive.load(request.bundle)):
        raise RunopsyError(f"{request.bundle} is encrypted, so its smaller copy must be too; add --recipient KEY.")
    question = f"Run this bundle, up to {request.max_replays} times?"
    bundle, reproducer, _ = approved_bundle(options.project, request, console(options), "shrink", question)
    reproducer.timeout = reproducer.timeout or _TIMEOUT_SECONDS
    with reproducer, contextlib.closing(WarmParents()) as warm, progress("Shrinking", None) as advance:
        reproducer.start = warm.start
        shrunk = shrink(bundle, reproducer, request.max_replays, lambda: advance(1))
    path = request.output or request.bundle.with_suffix(".min.repro")
    archive.write(shrunk.bundle, path, request.recipient)
    document = {
        "verdict": "reproduced",
        "file": str(path),
        "before": shrunk.before,
        "after": shrunk.after,
        "replays": shrunk.replays,
        "finished": shrunk.finished,
    }
    report(options, lambda: document, lambda _: render_shrunk(shrunk, path))
    return 0
