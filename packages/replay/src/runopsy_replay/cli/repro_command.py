"""Run a bundle against this checkout's code, isolated and offline. Exits with 1 while it fails in the same way."""

import argparse
import sys
from pathlib import Path

from runopsy_replay.bundles.encryption import IDENTITY_VARIABLE
from runopsy_replay.bundles.regression import emit_test
from runopsy_replay.bundles.render import render_reproduction
from runopsy_replay.bundles.reproducing import EXIT_CODES, code_is_as_recorded
from runopsy_replay.bundles.rerunning import mocked_tools
from runopsy_replay.cli.bundle_flags import add_bundle, approved_bundle
from runopsy_replay.cli.common import report
from runopsy_replay.cli.fork_flags import read_stubs
from runopsy_replay.text.terminal import clean


def configure(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    said = "the result of a call that the fix adds"
    parser.add_argument("--stub", action="append", default=[], metavar="TOOL=JSON", help=said)
    said = "run this tool's body, confined, in place of its mock"
    parser.add_argument("--rerun", action="append", default=[], metavar="TOOL", help=said)
    said = "also write a pytest test that fails until the fix (default: into tests/)"
    parser.add_argument("--emit-test", nargs="?", const="", metavar="PATH", help=said)


def run(options: argparse.Namespace) -> int:
    stubs = read_stubs(options)
    bundle, bench, warned = approved_bundle(options, "repro", "Run this bundle?", options.rerun)
    bench.stubs, test, said = stubs, None, ""
    if options.emit_test is not None:
        destination = Path(options.emit_test) if options.emit_test else None
        flags = [f"--{flag}={value}" for flag in ("stub", "rerun") for value in getattr(options, flag)]
        test = emit_test(bundle, options.file, bench.home, destination, flags)
        expires = bundle.manifest["expires"]
        said = f"\nWrote {test}." + f" It needs the bundle, which expires at {expires}." * bool(expires)
        said += f" Set {IDENTITY_VARIABLE} where it runs, as it holds no key." * bool(options.identity)
    with bench:
        result = bench.reproduce(bundle)
    for line in result.errors.splitlines()[-60:]:
        print(clean(line), file=sys.stderr)
    same_code = code_is_as_recorded(bundle, bench.home)
    mocked = [] if same_code else mocked_tools(bundle)
    document = {
        "verdict": result.verdict,
        "reason": result.reason,
        "signature": result.expected,
        "found": result.found,
        "divergence": result.divergence,
        "warnings": warned,
        "test": test and str(test),
    }
    report(options, lambda: document, lambda _: render_reproduction(result, mocked, same_code=same_code) + said)
    return EXIT_CODES[result.verdict]
