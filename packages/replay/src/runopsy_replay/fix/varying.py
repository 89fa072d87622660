"""Tries a patch on variations of the failing input, to tell a fix from a special case.

A variation counts only if the unpatched code fails on it in the same way.
"""

import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from runopsy_replay.fix.edits import Edit
from runopsy_replay.fix.request import Repro
from runopsy_replay.fix.results import Variation

if TYPE_CHECKING:
    from runopsy_replay.bundles.bundle import Bundle

MAX_VARIATIONS = 4
_LITERAL = re.compile(r"""(?<![\w.])(\d+)(?![\w.])|["']([\w@.+-]{0,79}[^\W_])["']""")
_COMPARISON = re.compile(r"[=!]=|\b(?:in|case|is)\b|\.(?:equals|startswith|endswith|includes)\(")
_IDENTIFIES = re.compile(r"(?i:(?:\b|_)(?:id|pk|uuid|sku|email|number|no|ref)\b)|[a-z]Id\b")


def _literals(text: str) -> list[str]:
    return [number or word for number, word in _LITERAL.findall(text)]


def _added_lines(edits: list[Edit]) -> list[str]:
    return [line for _, old, new in edits for line in new.splitlines() if line.strip() not in old]


def _compared(lines: list[str]) -> list[str]:
    return [value for line in lines if _COMPARISON.search(line) for value in _literals(line)]


def of_recording(bundle: "Bundle", edits: list[Edit], fails: Callable[["Bundle", bool], bool]) -> Iterator[Variation]:
    """`fails` replays a bundle with or without the patch. Values that the patch spells out are tried first."""
    from runopsy_replay.bundles import variations

    data, added = variations.data_of(bundle), _added_lines(edits)
    compared, error = _compared(added), bundle.run.ending.get("error")
    message = str(error.get("text", "")) if isinstance(error, dict) else ""

    def is_the_missing_case(value: str) -> bool:
        """The error names a currency or a month that the code lacks. Adding it is a fix, and others still fail."""
        is_word = not re.search(r"\d|@", value)
        return bool(variations.occurrences(value).search(message)) and (is_word or value not in compared)

    spelled = [
        value for value in (*compared, *_literals("\n".join(added))) if variations.occurrences(value).search(data)
    ]
    given = variations.input_values(bundle)
    # A word in the rows or mocks that the patch spells is most often a field's name.
    spelled = [value for value in spelled if value in given or (value in compared and f'"{value}":' not in data)]
    chosen = [value for value in dict.fromkeys([*spelled, *given]) if not is_the_missing_case(value)]
    for old in chosen[:MAX_VARIATIONS]:
        new = variations.other_than(old, data)
        failing = next((it for it in variations.varied(bundle, old, new) if fails(it, False)), None)
        outcome = "not failing" if failing is None else "fails" if fails(failing, True) else "passes"
        yield Variation(old=old, new=new, outcome=outcome)


def of_test(repro: Repro, edits: list[Edit], passes: Callable[[Repro, list[Edit]], bool]) -> Iterator[Variation]:
    """`repro.written` holds the test's files. Only an identifier that both the test and the patch spell is varied.

    A test's expectations may depend on it, so the varied test must pass once the patch is varied in the same way.
    """
    from runopsy_replay.bundles import variations

    text = "\n".join([repro.command, *(content for _, content in repro.written)])
    compared = _compared([line for line in _added_lines(edits) if _IDENTIFIES.search(line)])
    suspects = [
        it for it in compared if it != "0" and re.search(r"\d|@", it) and variations.occurrences(it).search(text)
    ]
    for old in list(dict.fromkeys(suspects))[:MAX_VARIATIONS]:
        new, pattern = variations.other_than(old, text), variations.occurrences(old)
        written = [(path, pattern.sub(new, content)) for path, content in repro.written]
        test = repro.model_copy(update={"command": pattern.sub(new, repro.command), "written": written})
        alike: list[Edit] = [[path, before, pattern.sub(new, after)] for path, before, after in edits]
        if passes(test, edits):
            yield Variation(old=old, new=new, outcome="not failing" if passes(test, []) else "passes")
        else:
            yield Variation(old=old, new=new, outcome="fails" if passes(test, alike) else "not failing")


def describe(tried: list[Variation]) -> str:
    said = {"passes": "passes", "fails": "still fails", "not failing": "does not show the bug"}
    listed = "; ".join(f"{it['new']} for {it['old']} {said[it['outcome']]}" for it in tried)
    return f"variations tried: {listed}" if tried else "no variation of the input could be made"
