"""The workshop, served to a fork of the pipeline's run by its parent.

A fork cannot start a sandbox inside its own, and what a model wrote must not share one with the fork's keys.
"""

import contextlib
import os
from collections.abc import Iterator

from runopsy_adapter.objects.arguments import Keywords
from runopsy_core.errors import RunopsyError
from runopsy_core.settings import load_settings
from runopsy_core.store.runs import Run
from runopsy_replay.fix.request import StagePaused
from runopsy_replay.fix.resuming import request_of
from runopsy_replay.fix.workspace import open_workspace
from runopsy_replay.forks.owner.desk import Service
from runopsy_replay.routing.spec import ReplaySpec

SET_UP_RULE = "set_up"


@contextlib.contextmanager
def serve(source: Run, spec: ReplaySpec) -> Iterator[Service]:
    with contextlib.ExitStack() as opened:
        try:
            if (recorded := request_of(source)) is None or not spec.rules.tools:
                raise RunopsyError("Only a fork of `runopsy fix` may run its commands.")
            # The first approval is spent: these commands get what the fork's own plan gives, and no more.
            request = recorded.model_copy(update={"sandboxed": True, "allow_paths": spec.rules.allow_paths})
            redactor = load_settings(os.path.join(request.root, request.folder)).redactor()
            online = SET_UP_RULE in spec.rules.allow
            workshop = opened.enter_context(open_workspace(request, source.store, source.id, redactor, online=online))
        except RunopsyError as error:
            refusal = {"problem": str(error)}
            yield lambda asked: refusal
            return

        def answer(asked: tuple[str, Keywords]) -> dict[str, object]:
            operation, args = asked
            try:
                return {"result": workshop(operation, **args)}
            except (RunopsyError, StagePaused) as error:
                return {"problem": str(error)}

        yield answer
