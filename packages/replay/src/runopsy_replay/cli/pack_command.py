"""Write a run as a bundle, with pseudonyms for personal data, and replay it to see that it still goes the same way."""

import argparse
import sys
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.secrets.redaction import is_secret_variable
from runopsy_replay.bundles import archive, contents, expiry
from runopsy_replay.bundles.checking import Checker
from runopsy_replay.bundles.packing import fixtures_for, pack_run
from runopsy_replay.bundles.render import redaction_warning, render_contents, render_packed
from runopsy_replay.cli.bundle_flags import add_recipients
from runopsy_replay.cli.check_flags import add_check, read_check
from runopsy_replay.cli.common import add_isolation, add_run, add_variables, duration, report
from runopsy_replay.text.terminal import clean


def lifetime(text: str) -> float | None:
    return None if text.strip().lower() == "never" else duration(text)


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="default: RUN.repro")
    said = "how long the bundle can be opened, such as 7d, or never (default: 30d)"
    parser.add_argument("--expires", type=lifetime, default=expiry.DEFAULT_SECONDS, metavar="TIME", help=said)
    add_recipients(parser)
    add_variables(parser)
    for flag, metavar, said in (
        ("--personal-field", "NAME", "also pseudonymise the values of this field or column"),
        ("--personal", "TEXT", "also pseudonymise this text"),
        ("--keep", "NAME", "leave this field as it is, or include this database or other file that is not text, whole"),
    ):
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=said)
    parser.add_argument("--no-pseudonyms", action="store_true", help="keep personal data; secrets are still redacted")
    parser.add_argument("--no-self-check", action="store_true", help="do not replay the bundle before writing it")
    # Its first name, which read as the opposite of --check.
    parser.add_argument("--no-check", dest="no_self_check", action="store_true", help=argparse.SUPPRESS)
    add_check(parser)
    add_isolation(parser)


def run(options: argparse.Namespace) -> int:
    source = options.project.store.load(options.run)
    settings = dict(pair.split("=", 1) for pair in options.env)
    if secret := next(filter(is_secret_variable, settings), None):
        raise RunopsyError(f"{secret} is named like a secret, and a bundle holds none; leave it out of --env.")
    fixtures, gaps = fixtures_for(options.project, source)
    packed = pack_run(
        source,
        fixtures=fixtures,
        gaps=gaps,
        recipients=options.recipient,
        expires=options.expires,
        pseudonyms=not options.no_pseudonyms,
        personal_fields=options.personal_field,
        personal_values=options.personal,
        keep=options.keep,
        settings=settings,
        self_check=not options.no_self_check,
        checker=Checker(options.project.store, options.project.folder, read_check(options), options.timeout),
        isolation=options.isolation,
        timeout=options.timeout,
    )
    path, check, manifest = options.output or Path(f"{source.id}.repro"), packed.check, packed.bundle.manifest
    if not options.json:
        print(render_contents(packed), flush=True)
    archive.save(packed.data, path)
    changed_by = check.changed_by if check else []
    document = {
        "verdict": check and check.verdict,
        "reason": redaction_warning(changed_by) if changed_by else check and check.reason,
        "changed_by": changed_by,
        "file": str(path),
        "run": source.id,
        "pseudonymised": packed.fields,
        "contents": contents.parts(packed.bundle, packed.pruned),
        "not_pseudonymised": contents.unsearched(packed.bundle),
        **{key: manifest[key] for key in ("signature", "expires", "complete", "unhooked")},
    }
    if options.json and changed_by:
        print(clean(redaction_warning(changed_by)), file=sys.stderr)
    report(options, lambda: document, lambda _: render_packed(packed, path))
    return int(bool(changed_by))
