"""Reads the values that a person types: counts, times, sizes, amounts of money, JSON and paths."""

import json
import os
import re
from argparse import ArgumentTypeError
from pathlib import Path
from typing import Any

from runopsy_core.values.trees import MAX_DEPTH


def _quantity(text: str, units: dict[str, float], example: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", text.lower())
    if match is None or match[2] not in units:
        raise ArgumentTypeError(f"{text!r} is not like {example}")
    return float(match[1]) * units[match[2]]


def duration(text: str) -> float:
    return _quantity(text, {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}, "90s, 5m, 12h or 30d")


def size(text: str) -> int:
    units: dict[str, float] = {"": 1, "b": 1}
    for power, letter in enumerate("kmgt", 1):
        units |= {letter: 1000**power, f"{letter}b": 1000**power, f"{letter}ib": 1024**power}
    return int(_quantity(text, units, "500MB or 2GB"))


def count(text: str) -> int:
    if not text.strip().isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def money(text: str) -> float:
    is_number = re.fullmatch(r"\$?(\d+\.?\d*|\.\d+)(e-?\d{1,2})?", text.strip())
    if not is_number or not (amount := float(text.strip().lstrip("$"))):
        raise ArgumentTypeError(f"{text!r} is not an amount of US dollars above 0, such as 2.50")
    return amount


def words(text: str) -> str:
    if not text.strip():
        raise ArgumentTypeError("it is empty")
    return text.strip()


def variable(text: str) -> tuple[str, str]:
    """`NAME=VALUE`; a name alone has its present value."""
    name, equals, value = text.partition("=")
    if not equals and name not in os.environ:
        raise ArgumentTypeError(f"{text} is not set, so give NAME=VALUE")
    return name, value if equals else os.environ[name]


def pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise ArgumentTypeError(f"{text!r} needs a name and a value, with an equals sign between them")
    return name, value


def json_value(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ArgumentTypeError(f"it is nested over {MAX_DEPTH} deep; flatten it") from None
    except ValueError as error:
        raise ArgumentTypeError(f"it is not valid JSON ({error}); text needs quotes, as in '\"done\"'") from None


def json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := json_value(text), dict):
        raise ArgumentTypeError("it must be a JSON object; this is an object: '{\"cents\": 500}'")
    return value


def json_pair(text: str) -> tuple[str, Any]:
    name, value = pair(text)
    return name, json_value(value)


def output_path(text: str) -> Path:
    """Checked before the command runs, so that an hour of forks does not end on a typing error."""
    path = Path(text).expanduser()
    if path.is_dir():
        raise ArgumentTypeError(f"{text!r} is a folder, not a file")
    if not path.parent.is_dir():
        raise ArgumentTypeError(f"the folder {str(path.parent)!r} does not exist")
    return path
