"""Takes out of a finished run the secrets that were stored before anything showed them to be secrets.

A tool that returns a bare token gives no sign; the request that later sends it in a header does.
"""

import contextlib
import re
from collections.abc import Mapping
from pathlib import Path

import orjson

from runopsy_core.secrets.redaction import Redactor
from runopsy_core.secrets.screen import any_of
from runopsy_core.store.journal import JournalWriter, read_events
from runopsy_core.store.vault import Vault, VaultWriter
from runopsy_core.values.trees import Tree, map_strings

_CONTENT = ("args", "asked", "r", "v", "entry", "output", "error", "n", "title", "why", "f")
"""The keys of an event that hold what the program said. The others are our own."""
_REFERENCE = re.compile(rb'\{"\$rr":"ref","v":"\w+"\}')


def scrub(journal: Path, vault: Path, secrets: Mapping[str, str], redactor: Redactor) -> None:
    """`secrets` maps each to its placeholder. A run that holds none of them is not touched."""
    scrubber = _Scrubber(secrets)
    with journal.open("rb") as lines:
        if not (any(map(scrubber.in_json.search, lines)) or any(map(scrubber.in_json.search, Vault(vault).blocks()))):
            return
    new_journal, new_vault = journal.with_name("journal.tmp"), vault.with_name("vault.tmp")
    # The old vault gains the new nodes first, so that the run is whole at whatever moment we are killed.
    with (
        contextlib.closing(VaultWriter(new_vault, redactor)) as fresh,
        contextlib.closing(VaultWriter(vault, redactor)) as extended,
    ):
        changed = []
        for block in Vault(vault).blocks():
            nodes = [(node, scrubber.node(node)) for node in block.split(b"\n")]
            fresh.put_nodes([clean for _, clean in nodes])
            changed += [clean for node, clean in nodes if clean != node]
        extended.put_nodes(changed)
    scrubber.copy_journal(journal, new_journal)
    new_journal.replace(journal)
    if new_vault.exists():
        new_vault.replace(vault)


class _Scrubber:
    def __init__(self, secrets: Mapping[str, str]) -> None:
        self.in_json = any_of([orjson.dumps(secret)[1:-1] for secret in secrets])
        self._secrets = sorted(secrets.items(), key=lambda pair: -len(pair[0]))
        self._moved: dict[bytes, bytes] = {}
        """A node is named by its digest, so each that changes gets a new reference."""

    def _text(self, text: str) -> str:
        for secret, placeholder in self._secrets:
            text = text.replace(secret, placeholder)
        return text

    def _json(self, data: bytes) -> bytes:
        if self.in_json.search(data):
            data = orjson.dumps(map_strings(orjson.loads(data), self._text))
        return _REFERENCE.sub(lambda reference: self._moved.get(reference[0], reference[0]), data)

    def node(self, node: bytes) -> bytes:
        """Nodes must come in the order that they were written, each after those that it refers to."""
        clean = self._json(node)
        if clean != node:
            self._moved[VaultWriter.reference(node)] = VaultWriter.reference(clean)
        return clean

    def copy_journal(self, source: Path, target: Path) -> None:
        touched: set[int | None] = set()
        with contextlib.closing(JournalWriter(target)) as writer:
            for event in read_events(source):
                event.pop("h", None)
                content: Tree = {key: event[key] for key in _CONTENT if key in event}
                clean = orjson.loads(self._json(orjson.dumps(content)))
                if clean != content:
                    touched.add(event.get("i"))
                if event["t"] == "done" and event["i"] in touched:
                    clean["f"] = {**clean.get("f", {}), "redacted": True}
                writer.append(event | clean)
