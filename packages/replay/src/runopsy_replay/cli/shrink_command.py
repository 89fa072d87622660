"""Take rows, mocks, files and request fields out of a bundle, for as long as it fails in the same way."""

import argparse
import contextlib
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.bundles import archive, encryption
from runopsy_replay.bundles.render import render_shrunk
from runopsy_replay.bundles.shrinking import MAX_REPLAYS, shrink
from runopsy_replay.cli.bundle_flags import add_bundle, add_recipients, approved_bundle
from runopsy_replay.cli.common import count, report
from runopsy_replay.forks.warm.parents import WarmParents
from runopsy_replay.text.progress import progress

_TIMEOUT_SECONDS = 120
"""A program that has lost part of its input may never end."""


def configure(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: NAME.min.repro, beside it")
    parser.add_argument("--max-replays", type=count, default=MAX_REPLAYS, metavar="N", help="default: %(default)s")
    add_recipients(parser)


def run(options: argparse.Namespace) -> int:
    if options.recipient:
        encryption.parse_recipients(options.recipient)
    elif encryption.is_encrypted(archive.load(options.file)):
        raise RunopsyError(f"{options.file} is encrypted, so its smaller copy must be too; add --recipient KEY.")
    question = f"Run this bundle, up to {options.max_replays} times?"
    bundle, reproducer, _ = approved_bundle(options, "shrink", question)
    reproducer.timeout = reproducer.timeout or _TIMEOUT_SECONDS
    with reproducer, contextlib.closing(WarmParents()) as warm, progress("Shrinking", None) as advance:
        reproducer.start = warm.start
        shrunk = shrink(bundle, reproducer, options.max_replays, lambda: advance(1))
    path = options.output or options.file.with_suffix(".min.repro")
    archive.write(shrunk.bundle, path, options.recipient)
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
