"""What every view is given: the store, the running jobs, and the request."""

import functools
import json
import shlex
import time
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

from blake3 import blake3
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import Response

from runopsy_core.errors import RunopsyError
from runopsy_core.store.runs import Run
from runopsy_core.store.writer import JOURNAL
from runopsy_replay.app.advice import with_controls
from runopsy_replay.app.cards import readable
from runopsy_replay.jobs.board import Board
from runopsy_replay.jobs.waiting import SuitePlan
from runopsy_replay.pages.page import drawable
from runopsy_replay.pages.texts import LONGEST_TEXT, visible
from runopsy_replay.planning.costs import dollars
from runopsy_replay.text.amounts import counted, moment
from runopsy_replay.text.outline import templates
from runopsy_replay.views.command_lines import command
from runopsy_replay.views.runs import CONFOUND

_RUNS_KEPT = 16


def lines(text: str, most: int = LONGEST_TEXT) -> Markup:
    """Recorded text with its line breaks, which a template would otherwise spell out."""
    return escape(visible(text, most))


def key_of(text: str) -> str:
    """Names a long text, so that its page can be asked for the whole of it."""
    return blake3(text.encode(errors="replace")).hexdigest(8)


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


FOR_TEMPLATES = {
    it.__name__: it for it in (lines, lasted, moment, ago, dollars, counted, drawable, readable, key_of, with_controls)
}


class Site:
    def __init__(self, board: Board) -> None:
        self.board, self.project, self.store = board, board.project, board.project.store
        self.suite_plans: dict[str, SuitePlan] = {}
        self.templates = templates("runopsy_replay")
        self.templates.globals.update(FOR_TEMPLATES)
        self.templates.filters["with_controls"] = with_controls
        self.templates.tests["confound"] = lambda caveat: caveat.startswith(CONFOUND)
        self._load_as_of = functools.lru_cache(_RUNS_KEPT)(lambda run_id, stamp: self.store.load(run_id))

    def load(self, name: str) -> Run:
        """A run that has ended is read once."""
        run_id = self.store.resolve(name)
        journal = (self.store.run_folder(run_id) / JOURNAL).stat()
        summary = self.store.summary(run_id)
        return self._load_as_of(run_id, (journal.st_size, journal.st_ctime_ns, summary and summary.status))


class Visit:
    """One request. Its fields are a GET's query, or a POST's form."""

    def __init__(self, site: Site, request: Request) -> None:
        self.site, self.store, self.board, self.path = site, site.store, site.board, request.path_params
        self._here = request.url.path
        self.fields = {name: request.query_params.getlist(name) for name in request.query_params if name != "token"}

    @functools.cached_property
    def run(self) -> Run:
        return self.site.load(self.path["run"])

    def every(self, name: str) -> list[str]:
        return [value.strip() for value in self.fields.get(name, ()) if value.strip()]

    def listed(self, name: str) -> list[str]:
        """From a field that has commas between its values."""
        return [value.strip() for value in self.exact(name).split(",") if value.strip()]

    def exact(self, name: str) -> str:
        return next(iter(self.fields.get(name, ())), "")

    def text(self, name: str) -> str | None:
        return self.exact(name).strip() or None

    def number(self, name: str) -> int | None:
        text = self.text(name)
        if text is not None and not (text.isdecimal() and len(text) < 16):
            raise RunopsyError(f"{name.replace('_', ' ').capitalize()} must be a whole number, not {text[:40]!r}.")
        return None if text is None else int(text)

    def address(self, **changed: object) -> str:
        """This view's own, with some fields changed. None removes one."""
        fields = {name: value for name, value in {**self.fields, **changed}.items() if value not in (None, [""])}
        return f"{self._here}?{urlencode(fields, doseq=True)}".rstrip("?")

    def with_tag(self, name: str, value: str) -> str:
        """This list, narrowed to a tag."""
        return self.address(tag=list(dict.fromkeys([*self.every("tag"), f"{name}={value}"])), after=None)

    @property
    def named_store(self) -> str:
        return shlex.join(["--store", str(self.store.path)])

    def command(self, *words: object) -> str:
        return command(self.store, *words)

    def page(self, name: str, /, *, status: int = 200, same: Sequence[str] = (), **shown: Any) -> Response:
        """`same` is the commands that do what the page does."""
        template = self.site.templates.get_template(f"app/templates/{name}.html")
        html = template.render(visit=self, same=same, running=self.board.running(), **{"live": False, **shown})
        return Response(html.encode(errors="replace"), status, media_type="text/html")

    def answer(self, **said: str) -> Response:
        """To a form: `go` is the address to open next, `command` what would do the same, and `done` what it did."""
        return Response(json.dumps(said), media_type="application/json")
