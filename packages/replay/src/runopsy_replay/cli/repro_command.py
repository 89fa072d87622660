"""Run a bundle against this checkout's code, isolated, and offline unless you give --live-model.

Exits with 1 while it fails in the same way, with 0 once it passes, and with 2 if it cannot tell.
"""

import argparse
import os
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.bundles.edited_files import edited_since
from runopsy_replay.bundles.encryption import IDENTITY_VARIABLE
from runopsy_replay.bundles.regression import emit_test
from runopsy_replay.bundles.render import caveats, render_reproduction
from runopsy_replay.bundles.reproducing import EXIT_CODES, Reproducer, Reproduction, code_is_as_recorded
from runopsy_replay.bundles.rerunning import mocked_tools
from runopsy_replay.cli.bundle_flags import add_bundle, approved_bundle
from runopsy_replay.cli.check_flags import add_check, read_check
from runopsy_replay.cli.common import count, report
from runopsy_replay.cli.fork_flags import read_files, read_stubs
from runopsy_replay.text.terminal import clean


def configure(parser: argparse.ArgumentParser) -> None:
    add_bundle(parser)
    said = "the result of a call that the fix adds"
    parser.add_argument("--stub", action="append", default=[], metavar="TOOL=JSON", help=said)
    said = "run this tool's body, and use what it returns in place of the recorded result"
    parser.add_argument("--rerun", action="append", default=[], metavar="TOOL", help=said)
    said = "the workspace's PATH has the content of SOURCE; for a fix in a file that is not code, such as a prompt"
    parser.add_argument("--file", dest="files", action="append", default=[], metavar="PATH=SOURCE", help=said)
    add_check(parser)
    said = "perform the model requests and reads that the bundle cannot answer, as after an edit of a prompt or a tool"
    parser.add_argument("--live-model", action="store_true", help=said)
    parser.add_argument("--max-tokens", type=count, metavar="N", help="with --live-model, the most that it may use")
    said = "also write a pytest test that fails until the fix (default: into tests/)"
    parser.add_argument("--emit-test", nargs="?", const="", metavar="PATH", help=said)


def run(options: argparse.Namespace) -> int:
    stubs = read_stubs(options)
    check, files = read_check(options), dict(read_files(options.files))
    if options.max_tokens and not options.live_model:
        raise RunopsyError("An offline repro uses no tokens; add --live-model, or leave --max-tokens out.")
    bundle, reproducer, warned = approved_bundle(
        options, "repro", "Run this bundle?", options.rerun, check, options.live_model, files
    )
    reproducer.stubs, reproducer.max_tokens = stubs, options.max_tokens
    with reproducer:
        result = reproducer.reproduce(bundle)
    test, said = (None, "") if options.emit_test is None else _write_test(options, bundle, reproducer, result)
    for line in result.errors.splitlines()[-60:]:
        print(clean(line), file=sys.stderr)
    same_code = code_is_as_recorded(bundle, reproducer.home) and not files
    edited = [path for path in edited_since(bundle, reproducer.home) if path not in map(os.path.normpath, files)]
    mocked = [] if same_code else mocked_tools(bundle)
    document = {
        "verdict": result.verdict,
        "reason": result.reason,
        "signature": result.expected,
        "found": result.found,
        "divergence": result.divergence,
        "warnings": [*warned, *caveats(result, same_code=same_code)],
        "test": test and str(test),
    }
    report(options, lambda: document, lambda _: render_reproduction(result, mocked, edited, same_code=same_code) + said)
    return 2 if options.emit_test is not None and test is None else EXIT_CODES[result.verdict]


def _write_test(
    options: argparse.Namespace, bundle: Bundle, reproducer: Reproducer, result: Reproduction
) -> tuple[Path | None, str]:
    """Only a test that fails while the bug is there."""
    if result.expected is None:
        cure = "for a wrong answer, give a --check or --judge that fails on it"
        return None, f"\nNo test was written: the bundle holds no failure, so it could never fail; {cure}."
    if result.verdict not in ("reproduced", "passed"):
        return None, "\nNo test was written: this replay does not show the bundle's failure."
    flags = [f"--{flag}={value}" for flag in ("stub", "rerun") for value in getattr(options, flag)]
    for path, _, source in (text.partition("=") for text in options.files):
        flags.append(f"--file={path}={os.path.relpath(source, reproducer.home)}")
    flags += ["--live-model"] * options.live_model + [f"--max-tokens={options.max_tokens}"] * bool(options.max_tokens)
    if (
        reproducer.checker
        and reproducer.checker.is_trusted(bundle)
        and (check := reproducer.checker.command_for(bundle, reproducer.home))
    ):
        flags.append(f"--check={check}")  # So that it runs alike in a teammate's store.
    destination = Path(options.emit_test) if options.emit_test else None
    test, expires = emit_test(bundle, options.file, reproducer.home, destination, flags), bundle.manifest["expires"]
    said = f"\nWrote {test}." + f" It needs the bundle, which expires at {expires}." * bool(expires)
    return test, said + f" Set {IDENTITY_VARIABLE} where it runs, as it holds no key." * bool(options.identity)
