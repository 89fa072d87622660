"""Where a recording sent its secrets. A fork may send them there again, and nowhere else."""

import contextlib
import functools
from collections.abc import Callable

import orjson

from runopsy_adapter.calls import Call
from runopsy_adapter.wire.http import destination
from runopsy_core.run.model import Step
from runopsy_core.run.records import About
from runopsy_core.secrets.redaction import PLACEHOLDER, PLACEHOLDERS
from runopsy_core.store.runs import Run
from runopsy_core.values.trees import Tree


class SecretFlow:
    def __init__(self, source: Run, reveal: Callable[[Tree], Tree]) -> None:
        self._source, self._reveal = source, reveal

    def leak(self, call: Call, *, is_for_a_tool: bool) -> str | None:
        """Why this request may not be sent. The program's own model calls go where it is set up to send them."""
        carried = _carried(call.about)
        if not carried or (call.kind == "model" and not is_for_a_tool) or self._source.lineage[-1].kind == "import":
            return None
        host = destination(call.args["url"])
        if steps := self._requests.get(host):
            if call.kind == "model" or not self._source.sight.secret_use:
                return None
            sent = {PLACEHOLDER, *(self._reveal(secret) for step in steps for secret in _secrets_of(step))}
            # By value, since two variables may hold one secret.
            carried = [secret for secret in carried if self._reveal(secret) not in sent]
        if not carried:
            return None
        name = carried[0].removeprefix("[REDACTED").strip(":]")
        return f"it carries {f'the value of {name}' if name else 'a secret'}, which the recording never sent to {host}"

    @functools.cached_property
    def _requests(self) -> dict[str, list[Step]]:
        found: dict[str, list[Step]] = {}
        for step in (step for run in self._source.lineage for step in run.steps if step.kind in ("http", "model")):
            if step.status != "held" and step.source != "stubbed":
                with contextlib.suppress(KeyError, TypeError, ValueError):
                    found.setdefault(destination(PLACEHOLDERS.sub("x", step.args_tree["url"])), []).append(step)
        return found


def _carried(about: About | None) -> list[str]:
    return about.get("secrets", []) if about else []


def _secrets_of(step: Step) -> list[str]:
    in_body = PLACEHOLDERS.finditer(orjson.dumps(step.args_tree).decode()) if step.kind == "http" else ()
    return [*_carried(step.about), *(f"[REDACTED:{match[1]}]" for match in in_body if match[1])]
