"""Counts and times, as people read them."""

from datetime import datetime


def counted(number: int, noun: str = "item") -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def moment(started: float) -> str:
    try:
        return datetime.fromtimestamp(started).strftime("%Y-%m-%d %H:%M")
    except (ValueError, OverflowError, OSError):  # An imported trace may say anything.
        return "unknown"
