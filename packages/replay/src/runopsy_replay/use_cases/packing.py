"""Write a run as a bundle."""

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Any

from runopsy_core.errors import RunopsyError
from runopsy_core.secrets.redaction import is_secret_variable
from runopsy_replay.bundles import archive, contents, expiry
from runopsy_replay.bundles.checking import Checker
from runopsy_replay.bundles.packing import fixtures_for, pack_run
from runopsy_replay.bundles.render import redaction_warning, render_contents, render_packed
from runopsy_replay.operations.project import Project
from runopsy_replay.operations.requests import Checked, Isolated, Option, RunField
from runopsy_replay.text import typed
from runopsy_replay.use_cases.results import Outcome

Recipients = Annotated[list[str], Option("encrypt to this age or SSH public key, or file of keys", "KEY", short="-r")]
Variables = Annotated[
    dict[str, str], Option("carry this environment variable; never a secret", "NAME[=VALUE]", typed.variable)
]


def _lifetime(text: str) -> float:
    return float("inf") if text.strip().lower() == "never" else typed.duration(text)


class PackRequest(Checked, Isolated):
    run: RunField
    output: Annotated[Path | None, Option("default: RUN.repro", "FILE", short="-o")] = None
    expires: Annotated[
        float, Option("how long the bundle can be opened, such as 7d, or never (default: 30d)", "TIME", _lifetime)
    ] = expiry.DEFAULT_SECONDS
    recipient: Recipients = []
    env: Variables = {}
    personal_field: Annotated[list[str], Option("also pseudonymise the values of this field or column", "NAME")] = []
    personal: Annotated[list[str], Option("also pseudonymise this text", "TEXT")] = []
    keep: Annotated[
        list[str],
        Option("leave this field as it is, or include this database or other file that is not text, whole", "NAME"),
    ] = []
    no_pseudonyms: Annotated[bool, Option("keep personal data; secrets are still redacted")] = False
    no_self_check: Annotated[bool, Option("do not replay the bundle before writing it")] = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class PackResult(Outcome):
    """A bundle that was written. It can be used as the path of its file."""

    file: Path
    run: str
    verdict: str | None
    reason: str | None
    changed_by: list[str]
    pseudonymised: Any
    contents: Any
    not_pseudonymised: Any
    signature: Any
    expires: str | None
    complete: bool
    unhooked: Any

    def __fspath__(self) -> str:
        return os.fspath(self.file)


def pack(project: Project, request: PackRequest) -> PackResult:
    source = project.store.load(request.run)
    if secret := next(filter(is_secret_variable, request.env), None):
        raise RunopsyError(f"{secret} is named like a secret, and a bundle holds none; leave it out of --env.")
    fixtures, gaps = fixtures_for(project, source)
    packed = pack_run(
        source,
        fixtures=fixtures,
        gaps=gaps,
        recipients=request.recipient,
        expires=None if request.expires == float("inf") else request.expires,
        pseudonyms=not request.no_pseudonyms,
        personal_fields=request.personal_field,
        personal_values=request.personal,
        keep=request.keep,
        settings=request.env,
        self_check=not request.no_self_check,
        checker=Checker(project.store, project.folder, request.check_command, request.timeout),
        isolation=request.isolation,
        timeout=request.timeout,
    )
    path, check, manifest = request.output or Path(f"{source.id}.repro"), packed.check, packed.bundle.manifest
    archive.save(packed.data, path)
    changed_by = check.changed_by if check else []
    return PackResult(
        file=path,
        run=source.id,
        verdict=check.verdict if check else None,
        reason=redaction_warning(changed_by) if changed_by else check.reason if check else None,
        changed_by=changed_by,
        pseudonymised=packed.fields,
        contents=contents.parts(packed.bundle, packed.pruned),
        not_pseudonymised=contents.unsearched(packed.bundle),
        signature=manifest["signature"],
        expires=manifest["expires"],
        complete=manifest["complete"],
        unhooked=manifest["unhooked"],
        text=f"{render_contents(packed)}\n{render_packed(packed, path)}",
        exit_code=int(bool(changed_by)),
    )
