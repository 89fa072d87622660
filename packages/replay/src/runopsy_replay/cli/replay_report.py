"""What `replay` does alike, here and on GitHub Actions."""

import argparse

from runopsy_replay.cli import page_flags
from runopsy_replay.cli.check_flags import read_check
from runopsy_replay.cli.common import report
from runopsy_replay.suites import render
from runopsy_replay.suites.records import ReplayOptions, ReplayReport


def replay_options(options: argparse.Namespace) -> ReplayOptions:
    return ReplayOptions(
        live_model=options.live_model,
        max_tokens=options.max_tokens,
        isolation=options.isolation,
        timeout=options.timeout,
        max_cost=options.max_cost,
        check=read_check(options),
    )


def present(options: argparse.Namespace, document: ReplayReport) -> int:
    """Print a result, write its files, and give the exit code."""
    report(options, lambda: document, lambda colour: render.render_replay(document, colour))
    if options.junit:
        from runopsy_replay.suites.junit import junit_xml

        options.junit.write_bytes(junit_xml(document))
    if options.html:
        from runopsy_replay.pages.reports import replay_page

        page_flags.write_page(options, replay_page(document))
    return int(options.fail_on_error and document["errored"] > 0)
