"""A value that the source code spells out, such as a support address, comes back from the reader's own checkout.

Today's code would otherwise send the real value where the mock has its pseudonym. The bundle holds only
a digest of the value, by which it is found in the code.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from runopsy_adapter.usercode import SOURCE_SUFFIXES
from runopsy_core.run.identity import fingerprint
from runopsy_replay.bundles.bundle import ROOT, Bundle
from runopsy_replay.bundles.records import Constant
from runopsy_replay.bundles.rewriting import rewrite
from runopsy_replay.privacy.phrases import Phrase, Substitution, fold, words_of


def _sources(bundle: Bundle, home: Path) -> Iterator[str]:
    for path in bundle.run.notes.get("code", ()):
        with contextlib.suppress(OSError):
            if path.endswith(SOURCE_SUFFIXES):
                yield (home / path.removeprefix(f"{ROOT}/")).read_text(encoding="utf-8", errors="replace")


def _digest(phrase: Phrase, pseudonym: Phrase) -> str:
    return fingerprint([phrase, pseudonym])


def in_source(bundle: Bundle, home: Path, substitution: Substitution) -> list[Constant]:
    table = substitution.table
    found = {phrase for text in _sources(bundle, home) for phrase, _ in substitution.matches(text)}
    # A name's single words, and a number's other spellings, go with it.
    spellings = {fold(word) for phrase in found for word in (*phrase, "".join(phrase))}
    found |= {phrase for phrase in table if len(phrase) == 1 and fold(phrase[0]) in spellings}
    listed: list[Constant] = []
    for phrase in sorted(found):
        case = "any" if phrase[0] == fold(phrase[0]) else "upper" if phrase[0].isupper() else "title"
        digest = _digest(tuple(map(fold, phrase)), table[phrase])
        listed.append({"digest": digest, "pseudonym": list(table[phrase]), "case": case})
    return listed


def restored(bundle: Bundle, home: Path) -> Bundle:
    listed = bundle.manifest.get("constants")
    if not listed:
        return bundle
    words = [fold(word) for text in _sources(bundle, home) for word in words_of(text)]
    candidates: dict[tuple[int, ...], set[Phrase]] = {}
    for length in {len(constant["pseudonym"]) for constant in listed}:
        for phrase in set(zip(*(words[offset:] for offset in range(length)), strict=False)):
            candidates.setdefault(tuple(map(len, phrase)), set()).add(phrase)
    table: dict[Phrase, Phrase] = {}
    for constant in listed:
        pseudonym = tuple(constant["pseudonym"])
        for phrase in candidates.get(tuple(map(len, pseudonym)), ()):
            if _digest(phrase, pseudonym) == constant["digest"]:
                spell = {"upper": str.upper, "title": str.capitalize}.get(constant.get("case", ""), str)
                table[tuple(map(spell, pseudonym))] = phrase
    bundle = rewrite(bundle, Substitution(table), keeps=lambda path: True)[0]
    bundle.manifest["constants"] = []
    return bundle
