import re
import sys
from pathlib import Path

import pytest

from runopsy_replay.bundles import archive
from runopsy_replay.suites.datasets import bundle_of

SHOP = """
import asyncio

@rr.tool(effect="read")
def lookup_order(order_id):
    return get(f"/orders/{order_id}")

@rr.tool(effect="external")
def refund(order_id):
    return post("/refunds", order_id=order_id)

@rr.agent
def support(ticket):
    try:
        status = lookup_order("42")["status"]
    except TimeoutError:
        status = "unknown"
    post("/v1/chat/completions", model="m", messages=[{"role": "user", "content": status}])
    if status == "lost":
        refund("42")
        return "refunded"
    return "asked a person"

@rr.agent(workspace=".")
async def strict(ticket):
    await asyncio.sleep(0)
    raise LookupError(lookup_order(ticket)["path"])
"""
MORE = """
import asyncio, pytest
from pathlib import Path
import runopsy_replay as rr
from shop import strict

@pytest.mark.runopsy
@pytest.mark.parametrize("ticket", ["a/b", "A/B"])
def test_raises(ticket):
    with pytest.raises(LookupError, match=ticket):
        asyncio.run(strict(ticket))

def test_writes(runopsy, tmp_path):
    @rr.agent(workspace=tmp_path)
    def note(folder):
        return Path(folder, "note").write_text("four")
    assert note(str(tmp_path)) == 4
    assert ((runopsy.run.workspace or tmp_path) / "note").read_text() == "four"
"""


@pytest.fixture
def run_pytest(project):
    project.env = {name: value for name, value in project.env.items() if name not in ("CI", "GITHUB_ACTIONS")}
    project.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    project.write("pytest.ini", "[pytest]\naddopts = -p runopsy -p xdist\n")

    def run(*words, code=0, **variables):
        return project.run(sys.executable, "-m", "pytest", "-q", *words, code=code, env=project.env | variables).stdout

    return run


def test_a_test_records_once_and_never_goes_live_by_accident(project, world, run_pytest):
    project.agent(SHOP).rename(project.folder / "shop.py")
    manual = (Path(__file__).parents[2] / "docs/suites.md").read_text()
    project.write("test_support.py", re.search(r"```python\n(.*?)```", manual, re.S)[1])
    project.write("test_more.py", MORE)
    assert "5 errors" in run_pytest(code=1, CI="true", PYTEST_ADDOPTS="--runopsy-record=all")
    assert world.requests == []

    assert "5 passed" in run_pytest()
    assert (len(world.ledger), len(world.model_requests)) == (2, 3)
    world.requests.clear()
    assert "5 passed" in run_pytest("-n", "2", CI="true")

    project.edit("shop.py", 'refund("42")', 'refund("43")')
    project.edit("shop.py", "raise LookupError(", "return (")
    said = run_pytest(code=1)
    assert "4 failed, 1 passed" in said and "(refund)" in said and "DID NOT RAISE" in said
    assert world.requests == []
    assert "1 passed" in run_pytest("-k", "test_a_lost", "--runopsy-record=all")
    assert len(world.ledger) == 3


def test_a_repro_file_fails_until_its_bug_is_fixed_and_other_tests_load_nothing(project, run_pytest):
    run = project.record('@rr.agent\ndef main():\n    return 1 / get("/orders/42").get("count", 0)', code=1)
    archive.write(bundle_of(run), project.folder / "bug.repro")
    assert "reproduced" in run_pytest(code=1)
    project.edit("agent.py", '"count", 0', '"count", 1')
    assert "1 passed" in run_pytest()
    loaded = """
        import sys
        def test_loaded():
            assert {name for name in sys.modules if "runopsy" in name} == {"runopsy_replay", "runopsy_replay.pytest_plugin"}
    """
    (project.folder / "bug.repro").unlink()
    project.write("test_plain.py", loaded)
    run_pytest("test_plain.py")
