"""What each release stored still opens, whole. These files are never rewritten: a release adds a folder."""

import shutil
from pathlib import Path

import pytest

from runopsy_core.files.restore import state_before
from runopsy_replay.planning.documents import check_unedited, read_document
from runopsy_replay.planning.plan import Plan

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/store"))
STEPS = [("lookup_order", "ok"), ("write_note", "ok"), ("charge_card", "error")]


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def check_run(run):
    assert ([(step.name, step.status) for step in run.steps], run.status) == (STEPS, "failed")
    assert run.steps[0].result == {
        "status": "lost",
        "day": "2026-01-02",
        "history": ["scanned at the depot " * 12] * 12,
    }
    assert run.blobs.get(state_before(run, 3)["note.txt"][2]) == b"lost"


def test_the_store_and_the_plan(project, release):
    shutil.copytree(release / "store", project.store.path)
    assert project.json("check")["ok"]
    fork = project.load()
    check_run(project.load(fork.parent))
    assert project.json("diff", fork.id)["files"] == {"note.txt": "changed"}
    document = read_document(release / "plan.json")
    check_unedited(document, project.store)
    assert '"delivered"' in str(Plan.model_validate(document))
    assert project.plan("--at", "1", "--result", "1", run=fork.parent)["steps"] == document["steps"]


def test_the_bundle(project, release):
    # Kept under another ending, because the pytest plugin collects .repro files.
    shutil.copy(release / "failure.bundle", project.folder / "failure.repro")
    (run_id,) = project.json("import", "failure.repro")["runs"]
    check_run(project.load(run_id))
