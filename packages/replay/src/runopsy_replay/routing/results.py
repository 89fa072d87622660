"""Puts a result that a person gave into the form that a step keeps."""

import json

from runopsy_adapter import wire
from runopsy_adapter.seams.processes.results import as_process_result
from runopsy_core.model import Step
from runopsy_core.trees import Tree, plain, shaped_like


def fit_result(step: Step, value: Tree) -> Tree:
    """A given result, in the form and types of the one that the step had."""
    if step.kind == "sql":
        from runopsy_adapter.seams.sql.results import as_result

        return as_result(value, step.result_tree if step.status == "ok" else None)
    if step.kind == "process":
        return as_process_result(value)
    if step.kind in ("http", "model") and (step.kind == "http" or step.facts.get("shape")):
        return wire.as_response(value, step.about, step.args_tree)
    if step.facts.get("attached") and step.status == "ok" and isinstance(step.result_tree, str):
        # A tool that returned text goes on doing so: not every library turns another value into a message.
        return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)
    return shaped_like(step.result_tree, value) if step.status == "ok" else value
