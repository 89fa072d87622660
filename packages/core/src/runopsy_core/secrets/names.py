"""Which names say that their value is a secret, and which values bear that out."""

import enum
import functools
import re

from runopsy_core.secrets import catalogue

pattern = functools.cache(re.compile)
"""Compiled when first used, since most runs need few of these."""

FIELDS = (
    r"(?:api|access|secret|private|signing|subscription)[_-]?key|password|passwd|passphrase|secret"
    r"|(?:access|refresh|auth|api|id|session|bearer|bot|security|private)[_-]?token"
)
HINTS = ("key", "token", "pass", "pwd", "secret", "credential", "auth")
"""Every name that may be a secret's holds one of these."""

_SECRET_FIELD = rf"(?i)(?:.*(?:{FIELDS})|(?:proxy-)?authorization|(?:set-)?cookie)"
_SECRET_VARIABLE = (
    r"(?i)(?:.*_)?(?:(?:API)?KEY|TOKEN|SECRET|\w*PASSWORD|PASSWD|PASSPHRASE|PASS|(?<=_)PWD|PAT|CREDENTIALS?|AUTH)"
    r"\d*(?:_.*)?"
)
_NOT_SECRET_VARIABLE = (
    r"(?i).*_(?:URL|URI|FILE|PATH|DIR|SOCK|HOST|NAME|TYPE|MODE|LIMIT|ENDPOINT|METHOD)(?:_\d+)?|GIT_CONFIG_KEY_\d+"
)
_LIKELY = rf"(?:.*_)?(?:pass|pwd)|.*(?:{FIELDS})_?(?:\d+|confirm\w*|base|value)"
_POSSIBLE = r".*token|(?:.*_)?(?:auth|credentials?)|x_.*_key|.*(?:encryption|master|license|admin|app|consumer)_?key"
# These tell one call from another, so hiding them would let a fork take two calls for the same.
_IDENTIFYING = (
    r"page|next|prev|continu|cursor|sync|resume|start|idempoten|request|client_?token|public|publishable"
    r"|card|payment|source|cancel|lock"
)
_STAND_IN = (
    r"(?i)[$%<{\[(*.\u2026~/]|.*(?:REDACTED|\$\{|\{\{|\{\w*\}|%s|%\(|\*\*\*|\.\.\.|://)"
    r"|(?:true|false|none|null|nil|undefined|required|optional|string|[a-z]:\\.*)$"
)
_EXAMPLE = r"(?i)your|example|change_?-?me|placeholder|xxx|here$"
_NAMING_WORD = r"(?i)key|token|pass|pwd|secret|credential|auth"


class Claim(enum.IntEnum):
    """How surely a name is a secret's."""

    NONE = 0
    POSSIBLE = 1
    """Only a long random value bears it out, as with `token`."""
    LIKELY = 2
    SURE = 3


def is_secret_variable(name: str) -> bool:
    return bool(pattern(_SECRET_VARIABLE).fullmatch(name)) and not pattern(_NOT_SECRET_VARIABLE).fullmatch(name)


@functools.lru_cache(4096)
def is_secret_field(name: str) -> bool:
    return bool(pattern(_SECRET_FIELD).fullmatch(name))


@functools.lru_cache(4096)
def claim_of(name: str) -> Claim:
    if is_secret_field(name):
        return Claim.SURE
    if not any(hint in name.lower() for hint in HINTS):
        return Claim.NONE
    words = pattern(r"(?<=[a-z])(?=[A-Z])|[-. ]").sub("_", name).lower().strip("_")
    if pattern(_LIKELY).fullmatch(words):
        return Claim.LIKELY
    if pattern(_IDENTIFYING).search(words):
        return Claim.NONE
    if pattern(_POSSIBLE).fullmatch(words) or (name.isupper() and is_secret_variable(name)):
        return Claim.POSSIBLE
    return Claim.POSSIBLE if words.endswith(("key", "pass")) and catalogue.keywords().fullmatch(words) else Claim.NONE


def is_random(value: str) -> bool:
    """Whether it changes between letters and digits, or between cases, more often than words do."""
    if len(value) < 8 or not value.isascii() or " " in value or "\n" in value:
        return False
    sample = value[:200]
    if len(pattern(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])").findall(sample)) >= max(3, len(sample) // 10):
        return True
    return len(sample) >= 16 and len(pattern(r"[a-z][A-Z]").findall(sample)) > len(sample) / 5


def is_mixed(value: str) -> bool:
    """Whether it is made as people make passwords: of letters, and digits or signs."""
    has_both = pattern(r"[^\W\d_]").search(value) and pattern(r"[\d!@#%^&*+]").search(value)
    return len(value) >= 6 and bool(has_both) and not pattern(r"\s").search(value)


def is_stand_in(value: str) -> bool:
    """Whether it only stands where a secret would: a variable, a template, a path or an example."""
    if pattern(_STAND_IN).match(value):
        # A generated password may begin with any sign.
        return not (is_random(value) and pattern(r"[$%*.~/(][^/{}()]*[a-z][^/{}()]*").fullmatch(value))
    if is_random(value):
        return False
    return bool(pattern(_EXAMPLE).search(value)) or (names_a_secret(value) and not is_mixed(value))


def names_a_secret(text: str) -> bool:
    return bool(pattern(_NAMING_WORD).search(text))


def bears_out(claim: Claim, value: str) -> bool:
    """Whether a value is a secret, where its name may be there by chance."""
    if claim is Claim.NONE or is_stand_in(value):
        return False
    if claim is Claim.POSSIBLE:
        return len(value) >= 16 and is_random(value)
    return is_mixed(value) or is_random(value)


def asks_for_a_secret(prompt: str) -> bool:
    """Whether a prompt, such as "API key: ", is for a secret."""
    asked = (
        r"(?i)\b(?:pass(?:word|phrase|code)|secret|token|(?:api|access|private|license)[ _-]?key)\b|_(?:KEY|TOKEN)\b"
    )
    # A longer line is a question that only mentions one, as a chat's may be.
    line = prompt.strip().rpartition("\n")[2]
    return len(line) <= 80 and not line.endswith("?") and bool(pattern(asked).search(line))
