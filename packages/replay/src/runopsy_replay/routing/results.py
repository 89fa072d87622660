"""Puts a result that a person gave into the form that a step keeps."""

from runopsy_adapter import wire
from runopsy_core.model import Step
from runopsy_core.trees import Tree, shaped_like


def fit_result(step: Step, value: Tree) -> Tree:
    """A given result, in the form and types of the one that the step had."""
    if step.kind == "sql":
        from runopsy_adapter.seams.sql.results import as_result

        return as_result(value, step.result_tree if step.status == "ok" else None)
    if step.kind in ("http", "model") and (step.kind == "http" or step.facts.get("shape")):
        return wire.as_response(value, step.about, step.args_tree)
    return shaped_like(step.result_tree, value) if step.status == "ok" else value
