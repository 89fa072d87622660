"""From a run to the bytes of a bundle: build, pseudonymise, check, encrypt."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runopsy_core.errors import RunopsyError
from runopsy_core.secrets.redaction import is_secret_variable
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run
from runopsy_replay.bundles import archive, building, checkout, encryption, expiry
from runopsy_replay.bundles.bundle import Bundle, BundledRun
from runopsy_replay.bundles.checking import Checker
from runopsy_replay.bundles.minimising import minimise
from runopsy_replay.bundles.pruning import Pruned, prune
from runopsy_replay.bundles.pseudonyms import Pseudonyms
from runopsy_replay.bundles.signature import recorded_signature
from runopsy_replay.databases.catalog import Fixture
from runopsy_replay.databases.fixtures import collect_fixtures
from runopsy_replay.operations.project import Project

KEY_VARIABLE = "RUNOPSY_PSEUDONYM_KEY"
_SERVER = re.compile(r"https?://[^/?#@]+[^?#]*")
_POSTGRES = re.compile(r"(postgres(?:ql)?(?:\+\w+)?)://[^?]*/([^/?]+)(?:\?.*)?")


def address_variables(run: BundledRun, environment: Mapping[str, str]) -> dict[str, str]:
    """Each value says no more than the run's calls do: the start of a URL, or a database's name."""
    requests = (call.get("args") for call in run.calls if call["k"] in ("http", "model"))
    urls = {f"{str(request.get('url')).partition('?')[0]}/" for request in requests if isinstance(request, dict)}
    facts = (call.get("m", {}) for call in run.calls if call["k"] == "sql")
    databases = {fact.get("database") for fact in facts if fact.get("dialect") == "postgres"}
    found = {}
    for name, value in sorted(environment.items()):
        if _SERVER.fullmatch(value) and any(url.startswith(f"{value.rstrip('/')}/") for url in urls):
            found[name] = value
        elif (match := _POSTGRES.fullmatch(value)) and match[2] in databases:
            # A repro's SQL goes to its scratch database, whatever the host and the login.
            found[name] = f"{match[1]}://localhost/{match[2]}"
    return found


@dataclass(frozen=True)
class SelfCheck:
    verdict: str
    """Of the bundle as it was written."""
    reason: str
    changed_by: list[str] = field(default_factory=list)
    """The fields whose pseudonyms changed the outcome."""


@dataclass(frozen=True)
class Packed:
    bundle: Bundle
    data: bytes
    name: str
    fields: list[str]
    """Where personal data was found."""
    check: SelfCheck | None
    pruned: list[Pruned]


def pack_run(
    run: Run,
    *,
    fixtures: Sequence[Fixture] = (),
    gaps: Sequence[str] = (),
    recipients: Sequence[str] = (),
    key: str | bytes | None = None,
    expires: float | None = expiry.DEFAULT_SECONDS,
    pseudonyms: bool = True,
    personal_fields: Sequence[str] = (),
    personal_values: Sequence[str] = (),
    keep: Sequence[str] = (),
    flags: Mapping[str, str] | None = None,
    settings: Mapping[str, str] | None = None,
    self_check: bool = False,
    checker: Checker | None = None,
    isolation: str | None = None,
    timeout: float | None = None,
) -> Packed:
    if run.status == "running":
        raise RunopsyError(f"Run {run.id} is still being recorded; wait for it to end.")
    if recipients:
        encryption.parse_recipients(recipients)
    first = run.lineage[-1]
    home = checkout.find_root(BundledRun(first.header.model_dump(), first.entry, notes=first.notes))
    redactor = load_settings(first.entry["cwd"] if first.entry else run.store.path.parent).redactor()
    bundle = raw = building.from_run(run, expires_in=expires, databases=fixtures, unhooked=gaps)
    pruned = prune(raw, run, keep)
    raw.flags, raw.settings = (
        {name: redactor.text(str(text)) for name, text in (given or {}).items() if not is_secret_variable(name)}
        for given in (flags, {**address_variables(raw.run, os.environ), **(settings or {})})
    )
    if checker and checker.given:
        if redactor.text(checker.given) != checker.given:
            raise RunopsyError("The check holds a secret, and a bundle holds none; read it from a variable.")
        checker.mark(raw, home, run)
    found = None
    if pseudonyms:
        secret = os.fsencode(key or os.environ.get(KEY_VARIABLE) or run.store.key)
        found = Pseudonyms(raw, secret, fields=personal_fields, values=personal_values, secrets=redactor, home=home)
        bundle = found.apply(keep)
    if checker and checker.given:
        checker.seal(bundle)
        bundle.manifest["signature"] = recorded_signature(bundle.run)
    check = None
    if self_check:
        check = _check(bundle, raw, found, list(keep), home, isolation, timeout, checker)
        bundle.manifest["self_check"] = {"verdict": check.verdict, "changed_by": check.changed_by}
    data = archive.to_bytes(bundle, recipients)
    return Packed(bundle, data, expiry.file_name(bundle), found.fields if found else [], check, pruned)


def fixtures_for(project: Project, run: Run) -> tuple[list[Fixture], list[str]]:
    # An imported run's databases are elsewhere, and their addresses are a stranger's word.
    imported = hasattr(run.lineage[-1].header, "clock")
    return ([], []) if imported else collect_fixtures(run, project.settings.redactor())


def _check(
    bundle: Bundle,
    raw: Bundle,
    found: Pseudonyms | None,
    keep: list[str],
    home: Path,
    isolation: str | None,
    timeout: float | None,
    checker: Checker | None,
) -> SelfCheck:
    """Replay the bundle. If it does not go as recorded and the raw one does, find the fields to blame."""
    from runopsy_replay.bundles.reproducing import Reproducer, Reproduction

    def as_recorded(result: Reproduction) -> bool:
        return (
            result.verdict == "reproduced" if result.expected else result.verdict == "passed" and not result.divergence
        )

    with Reproducer(home, isolation=isolation, timeout=timeout, checker=checker) as reproducer:
        try:
            result = reproducer.replay(bundle)
            if as_recorded(result):
                return SelfCheck(result.verdict, result.reason)
            original = reproducer.reproduce(raw)
            if original.rerun != raw.manifest["rerun"]:
                bundle.manifest["rerun"] = raw.manifest["rerun"] = original.rerun
                result = reproducer.replay(bundle)
        except RunopsyError as error:
            return SelfCheck("incomplete", str(error))
        if found is None or as_recorded(result) or not as_recorded(original):
            return SelfCheck(result.verdict, result.reason)
        suspects = [*found.fields, *found.left_out]
        needed = minimise(suspects, lambda kept: as_recorded(reproducer.replay(found.apply([*keep, *kept]))))
        return SelfCheck(result.verdict, result.reason, needed)
