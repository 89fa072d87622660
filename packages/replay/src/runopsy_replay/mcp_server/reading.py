"""The tools that only read."""

from typing import Annotated, Literal

from pydantic import Field

from runopsy_core.store.runs import Store
from runopsy_replay.finding.search import Filters, find_runs
from runopsy_replay.mcp_server import answers
from runopsy_replay.mcp_server.answers import ToolAnswer
from runopsy_replay.views.diff import diff_runs

RunName = Annotated[str, Field(description="A run's id, a unique prefix, or `last`.")]
StepName = Annotated[int | str, Field(description="A step's number, its name, or NAME#N for the Nth of that name.")]
Offset = Annotated[int, Field(ge=0, description="The `next_offset` of the page before.")]
Limit = Annotated[int, Field(ge=1, description=f"At most {answers.MOST_ITEMS} are given.")]


class Reading:
    def __init__(self, store: Store) -> None:
        self._store = store

    def list_runs(
        self,
        status: str | None = None,
        search: str | None = None,
        tool: str | None = None,
        model: str | None = None,
        tags: dict[str, str] | None = None,
        since: str | None = None,
        offset: Offset = 0,
        limit: Limit = 20,
    ) -> ToolAnswer:
        """Find recorded runs, newest first. Filters combine: a `status` such as ok, failed or held; `search` for
        words that were said; a `tool` or `model` that was called; `tags`; `since` an age (2h, 7d) or a date."""
        tools, models = [tool] if tool else [], [model] if model else []
        most = offset + min(limit, answers.MOST_ITEMS) + 1
        found = find_runs(self._store, Filters(status, tools, models, tags or {}, since, search, most))
        rows, more = answers.page(found, offset, limit)
        return {"runs": list(map(answers.run_row, rows)), **more}

    def show_run(self, run: RunName, search: str | None = None, offset: Offset = 0, limit: Limit = 20) -> ToolAnswer:
        """How a run ended, and its steps in brief. With `search`, only the steps that hold those words."""
        return answers.run_answer(self._store.load(run), offset, limit, search)

    def show_step(
        self, run: RunName, at: StepName, part: Literal["result", "args"] = "result", offset: Offset = 0
    ) -> ToolAnswer:
        """One step's whole result or arguments. A model step's arguments are all that the model was sent."""
        loaded = self._store.load(run)
        return answers.step_answer(loaded, loaded.find(at), part, offset)

    def diff_runs(self, run: RunName, other: str | None = None, offset: Offset = 0, limit: Limit = 25) -> ToolAnswer:
        """The steps, output and files that differ between a fork and its parent, or between `run` and `other`."""
        diff = diff_runs(self._store.load(run), self._store.load(other) if other else None)
        return answers.diff_answer(diff, offset, limit)
