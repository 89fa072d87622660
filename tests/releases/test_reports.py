"""A report that the app kept beside a run still opens. These files are never rewritten: a release adds one."""

import json
import shutil
from pathlib import Path

import pytest

from runopsy_replay.experiments import shelf
from runopsy_replay.pages.reports import blame_evidence, blame_summary

HERE = Path(__file__).parent


@pytest.mark.parametrize("sample", sorted(HERE.glob("reports/*.json")), ids=lambda path: path.stem)
def test_a_kept_blame_report_opens_whole(project, sample):
    shutil.copytree(HERE / "0.2.0/store", project.store.path)
    run, document = project.load(), json.loads(sample.read_text())
    (folder := project.store.run_folder(run.id) / "reports").mkdir()
    shutil.copy(sample, folder / f"{document['id']}.json")
    report = shelf.read_report(project.store, run.id, document["id"])
    assert report == document
    assert [estimate.step for estimate in blame_summary(report, run).plot.estimates if estimate.chosen] == [3]
    assert "4 of 4 passed" in blame_evidence(report)[3][0].content
