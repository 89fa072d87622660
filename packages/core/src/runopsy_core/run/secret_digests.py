"""Keyed digests of the secrets that redaction took out of a call, so that two calls can be told apart without them."""

from collections.abc import Iterator, Sequence

import orjson
from blake3 import blake3

from runopsy_core.run.records import SecretDigest
from runopsy_core.secrets.redaction import PLACEHOLDERS
from runopsy_core.values.trees import TAG, Tree

NO_SECRET = "placeholder"
"""Stands for the digest where the program itself had only a placeholder."""
_MOST = 20


def digests_of(tree: Tree, redacted: Tree, field: str, key: bytes) -> list[SecretDigest]:
    found = []
    for place, value in _hidden(tree, redacted, field):
        is_placeholder = type(value) is str and PLACEHOLDERS.search(value)
        digest = NO_SECRET if is_placeholder else blake3(orjson.dumps(value), key=key).hexdigest(4)
        found.append(SecretDigest(field=place, digest=digest, store=blake3(b"", key=key).hexdigest(4)))
        if len(found) == _MOST:
            break
    return found


def _hidden(tree: Tree, redacted: Tree, field: str) -> Iterator[tuple[str, Tree]]:
    if type(tree) is dict and type(redacted) is dict:
        for item, (name, shown) in zip(tree.values(), redacted.items(), strict=False):
            if name != "headers" or field != "result":  # A response's cookies are new each time.
                yield from _hidden(item, shown, field if name == "v" and TAG in tree else f"{field}.{name}")
    elif type(tree) is list and type(redacted) is list:
        for index, (item, shown) in enumerate(zip(tree, redacted, strict=False)):
            yield from _hidden(item, shown, f"{field}[{index}]")
    elif type(redacted) is str and "REDACTED" in redacted:
        yield field, tree


def first_changed(old: Sequence[SecretDigest], new: Sequence[SecretDigest]) -> tuple[str, str] | None:
    """The first field that is known to have held different secrets, and what to say of it."""
    before = {secret["field"]: secret for secret in old}
    for after in new:
        was = before.get(after["field"])
        if was is None or was["digest"] == after["digest"]:
            continue
        if after["digest"] == NO_SECRET:
            return after["field"], "a secret -> a placeholder"
        if was["digest"] == NO_SECRET:
            return after["field"], "a placeholder -> a secret"
        if was["store"] == after["store"]:  # Another store's digests have another key.
            return after["field"], "a secret -> another secret"
    return None
