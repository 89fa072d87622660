"""Plans and reports advise with flags. Where a form has a control for a flag, the app names the control."""

import re

_CONTROLS = {
    "agent": "Go on with",
    "args": "Arguments",
    "check": "Check",
    "code": "Use today's code",
    "command": "Your program",
    "follow-thread": "Go on through the thread",
    "good": "A run that passed",
    "live": "Today's answer for",
    "live-model": "Use a live model",
    "max-forks": "Most forks",
    "max-tokens": "Most tokens",
    "result": "Result",
    "samples": "Measure it",
}
_FLAG = re.compile(
    r"`(?P<field>[a-z_]+)`|`[^`]*`|(?<![\w-])--(?P<flag>[a-z][a-z-]*)"
    r"(?: (?:(?P<count>\d+)|(?:N|NAME|RUN|CMD)\b|module:function|'python app\.py'))?"
)
"""A command in backticks stays as it is. A flag goes with the placeholder for its value."""


def with_controls(advice: str) -> str:
    def named(match: re.Match[str]) -> str:
        name = match["flag"] or (match["field"] or "").replace("_", "-")
        if name not in _CONTROLS:
            return match[0]
        return f"“{_CONTROLS[name]}”" + (f" with {match['count']} forks" if match["count"] else "")

    return _FLAG.sub(named, advice)
