"""What makes two failures the same one, whatever the line numbers, ids and pseudonyms."""

import re

from runopsy_core.run.identity import fingerprint
from runopsy_core.values.trees import Tree, tag_of
from runopsy_replay.bundles.bundle import ROOT, BundledRun
from runopsy_replay.bundles.records import Signature
from runopsy_replay.comparing.judge_checks import describe_check

CHECK = "a failed check"
_WORD = re.compile(r"[\w@%+/.-]*\w")
_MASKED_RUN = re.compile(r"\*(?:\W{1,3}\*)+")


def mask(message: str) -> str:
    """The first line, with a star for whatever looks like data: numbers, names, addresses and paths."""

    def masked(word: re.Match[str]) -> str:
        text = word[0].lower() if word.start() == 0 else word[0]
        return "*" if any(char.isdigit() or char.isupper() or char in "@/" for char in text) else word[0]

    return _MASKED_RUN.sub("*", _WORD.sub(masked, message.strip().partition("\n")[0][:500]))


def signature_of(status: str, error: Tree, exit_code: int | None = None, held: str | None = None) -> Signature | None:
    """None unless the run failed or was held."""
    at, mark = None, {}
    if status == "held":
        name, message = "held", mask(held or "")
    elif status != "failed":
        return None
    elif tag_of(error) != "error":
        name, message = "exit", f"exit code {exit_code}" if exit_code else ""
    else:
        name = error["type"].partition(":")[2]
        message = error["text"] if name == "SystemExit" and error["text"].isdecimal() else mask(error["text"])
        at = error.get("at")
        # Two lines of one function are two failures to capture. `is_same` lets a line be edited.
        mark = {"mark": error["mark"]} if "mark" in error else {}
    digest = fingerprint({"type": name, "message": message, "at": at, **mark})
    return Signature(id=digest[:12], type=name, message=message, at=at)


def check_signature(command: str, run: BundledRun) -> Signature:
    """Two wrong answers are two failures, so the run's id is part of the name."""
    said = describe_check(command).replace(f"{ROOT}/", "")
    return Signature(id=fingerprint(["check", run.header["id"]])[:12], type=CHECK, message=said, at=None)


def recorded_signature(run: BundledRun) -> Signature | None:
    if check := run.notes.get("check"):
        return check_signature(check["command"], run) if check["fails"] else None
    return ending_signature(run)


def ending_signature(run: BundledRun) -> Signature | None:
    ending = run.ending
    held = run.notes.get("stop", {}).get("name")
    return signature_of(ending.get("status", "unknown"), ending.get("error"), ending.get("exit_code"), held)


def is_same(expected: Signature, found: Signature) -> bool:
    """The function counts only where both sides know it."""
    places = {expected["at"], found["at"]} - {None}
    return len(places) < 2 and (expected["type"], expected["message"]) == (found["type"], found["message"])


def describe(signature: Signature | None) -> str:
    if signature is None:
        return "no failure"
    said = f"{signature['type']}: {signature['message']}".removesuffix(": ").removeprefix("exit: ")
    return f"{said} (in {signature['at']})" if signature["at"] else said


def signature_id(signature: Signature | None) -> str:
    return signature["id"] if signature else "ok"
