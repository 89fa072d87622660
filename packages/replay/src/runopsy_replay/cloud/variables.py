"""What the job's environment gets: plain variables, and secrets sealed for the repository."""

import base64
import re
from collections.abc import Mapping

from nacl.public import PublicKey, SealedBox

from runopsy_core.errors import Refused, RunopsyError
from runopsy_core.secrets.redaction import Redactor, is_secret_field, is_secret_variable
from runopsy_replay.cloud.github import GitHub

_LARGEST_SECRET = 48 * 1024


def checked_name(name: str) -> str:
    # The word is not repeated, since it may be a secret typed in the wrong place.
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise RunopsyError("A variable's name is letters, digits and underscores, with no value; correct it.")
    if name.upper().startswith(("GITHUB_", "RUNNER_", "ACTIONS_")) or name in ("RUNOPSY_RESULT", "RUNOPSY_STORE"):
        raise RunopsyError(f"The job sets {name} itself; choose another name.")
    return name


def plain_variables(given: Mapping[str, str], redactor: Redactor) -> dict[str, str]:
    variables = {}
    for name, value in given.items():
        stem = checked_name(name).rstrip("0123456789_")
        if (
            is_secret_variable(stem)
            or is_secret_field(stem)
            or stem.upper().endswith(("TOKEN", "_PWD"))
            or redactor.spans(value)
        ):
            raise Refused(
                f"--env {name} looks like a secret, and GitHub keeps inputs unencrypted; "
                f"store it with `runopsy cloud secrets {name}`."
            )
        variables[name] = value
    return variables


def check_secrets(secrets: Mapping[str, str]) -> None:
    for name, value in secrets.items():
        if not value.strip():
            raise RunopsyError(f"The secret {name} is empty, so nothing was stored; export it, or pipe it in.")
        if len(value.encode()) > _LARGEST_SECRET:
            raise RunopsyError(f"The secret {name} is over GitHub's limit of 48 KB, so nothing was stored.")


def store_secrets(github: GitHub, secrets: Mapping[str, str]) -> None:
    key = github.get("/actions/secrets/public-key")
    box = SealedBox(PublicKey(base64.b64decode(key["key"])))
    for name, value in secrets.items():
        sealed = base64.b64encode(box.encrypt(value.encode())).decode()
        github.call("PUT", f"/actions/secrets/{name}", json={"encrypted_value": sealed, "key_id": key["key_id"]})
