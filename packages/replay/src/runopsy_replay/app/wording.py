"""How the templates write text, times and amounts."""

import time

from markupsafe import Markup, escape

from runopsy_replay.app.cards import readable
from runopsy_replay.pages.page import drawable
from runopsy_replay.pages.texts import LONGEST_TEXT, visible
from runopsy_replay.planning.costs import dollars
from runopsy_replay.text.amounts import counted, moment


def lines(text: str, most: int = LONGEST_TEXT) -> Markup:
    """Recorded text with its line breaks, which a template would otherwise spell out."""
    return escape(visible(text, most))


def lasted(microseconds: float) -> str:
    if not microseconds:
        return ""  # An imported trace may not say.
    seconds = microseconds / 1e6
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:,.0f} min"


def ago(started: float) -> str:
    minutes = (time.time() - started) / 60
    if not -1 < minutes < 24 * 60:
        return moment(started)
    return "just now" if minutes < 1 else f"{minutes:.0f} min ago" if minutes < 60 else f"{minutes / 60:.0f} h ago"


FOR_TEMPLATES = {it.__name__: it for it in (lines, lasted, moment, ago, dollars, counted, drawable, readable)}
