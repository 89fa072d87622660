"""What `gc` and `rm` do with the progress of experiments and the files of fixes."""

import fcntl
import os
import time

import orjson
import pytest

from runopsy_core import disk
from runopsy_core.maintenance import collect, remove_runs
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "store")


def finished_run(store, title=""):
    writer = store.create_run("stages", Redactor(), title=title)
    writer.end("ok")
    writer.close()
    return writer.id


def progress(store, digit, **state):
    disk.replace(store.path / "experiments" / (digit * 32) / "plan", disk.seal(orjson.dumps({"version": 1, **state})))
    return store.path / "experiments" / (digit * 32)


def patch(store, name, days_old=0):
    disk.replace(file := store.path / "fixes" / name / "fix.patch", b"patch")
    for path in (file, file.parent):
        os.utime(path, (time.time() - days_old * 86400,) * 2)
    return file


def test_progress_stays_while_it_is_in_use_or_can_be_resumed(store):
    run = finished_run(store)
    going = [progress(store, "0", run=run, finished=True), progress(store, "1", run="0" * 12)]
    interrupted, busy = progress(store, "2", run=run), progress(store, "3", run=run, finished=True)
    newer, damaged = progress(store, "4", version=2, finished=True), progress(store, "5")
    (damaged / "plan").write_text("damaged")
    (mine := store.path / "experiments/mine").mkdir()
    fcntl.flock(descriptor := os.open(busy, os.O_RDONLY), fcntl.LOCK_EX)

    assert collect(store, dry_run=True).experiments == [folder.name for folder in going] and going[0].exists()
    collect(store)
    assert set(mine.parent.iterdir()) == {interrupted, busy, newer, damaged, mine}
    os.close(descriptor)
    remove_runs(store, [run])
    assert set(mine.parent.iterdir()) == {newer, damaged, mine}


def test_a_patch_goes_only_for_a_limit_and_after_its_runs(store):
    run = finished_run(store, f"fix {'a' * 12} It is wrong")
    by_key, by_id, mine = (patch(store, name, days_old=9) for name in ("a" * 12, run, "mine"))
    old, edited = patch(store, "b" * 12, days_old=9), patch(store, "c" * 12, days_old=9)
    edited.write_text("improved")

    assert not collect(store).fixes and not collect(store, max_bytes=10**9).fixes
    assert collect(store, older_than=86400).fixes == [old.parent.name] and not old.exists()
    remove_runs(store, [run])
    assert by_key.exists() and by_id.exists() and edited.exists()
    collect(store, max_bytes=0)
    assert list((store.path / "fixes").iterdir()) == [mine.parent]
