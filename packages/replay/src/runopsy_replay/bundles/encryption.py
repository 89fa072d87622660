"""A whole bundle encrypted to age recipients, so that the `age` program opens it too."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runopsy_core.errors import RunopsyError, describe_os_error, needs_extra

IDENTITY_VARIABLE = "RUNOPSY_IDENTITY"


def is_encrypted(data: bytes) -> bool:
    return data.startswith((b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----"))


def _pyrage() -> Any:
    try:
        import pyrage
    except ImportError:
        raise RunopsyError(needs_extra("An encrypted bundle", "age")) from None
    return pyrage


def _key_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.splitlines()) if line and not line.startswith("#")]


def _key_file(path: str | Path) -> str:
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise RunopsyError(f"Cannot read the key: {describe_os_error(error)}.") from None


def parse_recipients(recipients: Sequence[str]) -> list[Any]:
    """Each is a public key, age's or SSH's, or a file of them."""
    pyrage, parsed = _pyrage(), []
    for given in recipients:
        for key in _key_lines(_key_file(given) if os.path.isfile(given) else given) or [""]:
            try:
                parsed.append((pyrage.ssh if key.startswith("ssh-") else pyrage.x25519).Recipient.from_str(key))
            except pyrage.RecipientError:
                raise RunopsyError(
                    f"{_why_not_a_recipient(given, key)}; give a public key (age1..., ssh-ed25519 or ssh-rsa), or a "
                    "file of them."
                ) from None
    return parsed


def _why_not_a_recipient(given: str, key: str) -> str:
    if key.startswith(("AGE-SECRET-KEY-", "-----BEGIN")):
        return "That recipient is a private key"
    if os.path.isfile(given):
        return f"{given} holds a line that is not an age recipient"
    # Cut short, for it may be a secret that was pasted by mistake.
    return f"{given[:12]!r}... is not an age recipient, nor a file that exists"


def encrypt(data: bytes, recipients: Sequence[str]) -> bytes:
    return bytes(_pyrage().encrypt(data, parse_recipients(recipients)))


def _parse_identities(given: str | Path) -> list[Any]:
    pyrage, inline = _pyrage(), "AGE-SECRET-KEY-" in str(given)
    text = str(given) if inline else _key_file(given)
    try:
        if text.lstrip().startswith("-----BEGIN"):
            return [pyrage.ssh.Identity.from_buffer(text.encode())]
        return [pyrage.x25519.Identity.from_str(line) for line in _key_lines(text)]
    except pyrage.IdentityError:
        what = "The key given" if inline else str(given)
        raise RunopsyError(
            f"{what} is not an age identity; give the file that `age-keygen` wrote, or an SSH private key with no "
            "passphrase. For one with a passphrase, decrypt with the `age` program first."
        ) from None


def decrypt(data: bytes, name: str, identities: Sequence[str | Path]) -> bytes:
    given = identities or list(filter(None, [os.environ.get(IDENTITY_VARIABLE)]))
    if not given:
        raise RunopsyError(f"{name} is encrypted; name your age identity file with --identity or {IDENTITY_VARIABLE}.")
    pyrage, keys = _pyrage(), [key for source in given for key in _parse_identities(source)]
    try:
        return bytes(pyrage.decrypt(data, keys))
    except (pyrage.DecryptError, OSError) as error:
        raise RunopsyError(
            f"{name} cannot be decrypted ({error}): it is for another key, or it is truncated or altered."
        ) from None
