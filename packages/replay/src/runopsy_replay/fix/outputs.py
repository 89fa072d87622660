"""Reads what test commands print, whatever the language."""

import re
from collections import Counter

from runopsy_replay.fix.results import SuiteCounts, SuiteRun

_LOAD_ERRORS = re.compile(
    r"(?<!except )\b(?:SyntaxError|IndentationError|TabError|ImportError|ModuleNotFoundError|NameError|ReferenceError)"
    r"(?=[:\] ])|No module named"
    r"|Cannot find (?:module|package)|can't open file|could not compile|\[(?:build|setup) failed\]"
    r"|COMPILATION ERROR|\bLoadError\b|error TS\d{4}|command not found|[Ss]yntax error"
)
_FAILED_TESTS = re.compile(
    r"^(?:FAILED|ERROR) (\S+::.*?|\S+\.py)(?: - .*)?$"  # pytest
    r"|^(?:FAIL|ERROR): (.+)"  # unittest
    r"|^ *not ok (?:\d+ )?(?:- )?((?!.*# TODO).+)"  # TAP, which node prints to a pipe
    r"|^ *(?:\u2716|\u2715|\u25cf) (?!failing tests|Console)(.+?)(?: \([\d.]+ ?m?s\))?$"  # node, jest
    r"|^ *--- FAIL: (\S+)|^FAIL\t(\S+)"  # go
    r"|^test (\S+) \.\.\. FAILED"  # cargo
    r"|^ +FAIL +(.+)",  # vitest
    re.MULTILINE,
)
_PASSED = re.compile(r"\b(\d{1,9}) pass(?:ed|ing)\b|^(?:#|\u2139) pass (\d{1,9})$", re.MULTILINE)
_CUT_SHORT = re.compile(r"stopping after \d+ failures|Interrupted: \d+ errors?|^Bail out!", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*[A-Za-z]")


def without_colour(text: str) -> str:
    return _COLOUR.sub("", text)


def readable(output: str) -> str:
    return "\n".join(line[:2000] for line in without_colour(output).splitlines())


def load_errors(output: str) -> list[str]:
    """Signs that the program never got as far as the behaviour under test."""
    return sorted(set(_LOAD_ERRORS.findall(output)))


def prints_marker(output: str, marker: str, source: str) -> bool:
    """Whether the test printed its marker. A runner that quotes the test's source has not."""
    quoted = {line.strip() for line in source.splitlines() if marker in line}
    return any(marker in line and not any(text in line for text in quoted) for line in output.splitlines())


def read_suite(output: str) -> SuiteCounts:
    failed = sorted("".join(groups).strip() for groups in _FAILED_TESTS.findall(output))
    passed = sum(int("".join(groups)) for groups in _PASSED.findall(output))
    passed += len(re.findall(r"^ok +\t", output, re.MULTILINE))
    for ran, rest in re.findall(r"^Ran (\d{1,9}) tests? in .*\n\n(.*)", output, re.MULTILINE):
        passed += int(ran) - sum(map(int, re.findall(r"=(\d{1,9})", rest)))
    return {"failed": failed, "passed": passed, "complete": not _CUT_SHORT.search(output)}


def suite_objection(before: SuiteRun, after: SuiteRun) -> str | None:
    """Gate B. Where it cannot tell old failures from new ones, it objects."""
    if after["timed_out"]:
        return "the suite ran out of time"
    if after["exit_code"]:
        if new := Counter(after["failed"]) - Counter(before["failed"]):
            return f"the suite has new failures: {', '.join(list(new)[:5])}"
        if not before["exit_code"]:
            return f"the suite passed before, and now exits with {after['exit_code']}"
        if not (after["failed"] and after["complete"]):
            return "the suite fails with and without it, and its output does not list every failure"
    if after["passed"] < before["passed"]:
        return f"{before['passed']} tests passed before, and only {after['passed']} now"
    return None
