"""What the adapters of function tools share, shown on Anthropic's. `make test-agents` runs each on its library."""

import pytest

from runopsy_core.store import layout

TOOLS = """
from anthropic import beta_tool

@beta_tool
def lookup(order: str) -> str:
    "Look."
    print("body")
    return "lost"

@beta_tool
@rr.tool(effect="read")
def outer() -> str:
    "Ask."
    return lookup.call({"order": "inner"})

@rr.agent
def main():
    return [lookup.call({"order": "1"}), outer.call({}), lookup.call({"order": "2"})]
"""


def test_a_replay_has_adapters_on_or_off_as_its_recording_had(project):
    on = project.record(TOOLS)
    project.env["RUNOPSY_ADAPTERS"] = "off"
    off = project.record(TOOLS)
    assert [[step.name for step in run.steps] for run in (on, off)] == [
        ["lookup", "outer", "lookup", "lookup"],
        ["outer"],
    ]
    assert project.json("verify", on.id)["status"] == "ok"
    del project.env["RUNOPSY_ADAPTERS"]
    assert project.json("verify", off.id)["status"] == "ok"


def test_a_run_of_the_first_release_gains_no_step(project):
    assert layout.COVERAGE > 1
    as_released = """
if "RUNOPSY_FORK" not in os.environ:
    from runopsy_adapter.calls import Handler
    from runopsy_core.store import layout, upgrades
    layout.COVERAGE, Handler.sight = 1, upgrades.sight_of(1)
"""
    run = project.record(as_released + TOOLS)
    assert [step.name for step in run.steps] == ["outer"]
    assert project.json("verify", run.id)["status"] == "ok"


@pytest.mark.parametrize(
    "library",
    [
        "class Tool:\n    def invoke(self): return 'done'",
        "class Tool:\n    def __call__(self): return 'done'\n    acall = invoke = __call__",
    ],
    ids=["method", "attribute"],
)
def test_a_version_that_has_moved_the_place_is_reported_once_and_still_runs(project, tmp_path, library):
    project.write("../site-packages/dspy/__init__.py", library)
    project.env["PYTHONPATH"] = str(tmp_path / "site-packages")
    program = "import dspy; tool = dspy.Tool(); call = tool if callable(tool) else tool.invoke; print(call(), call())"
    done = project.cli("record", "--", "python", "-c", program)
    assert done.stdout == "done done\n"
    assert done.stderr.count("does not fit this version of dspy") == 1
