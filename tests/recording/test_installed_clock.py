"""Which reads of the clock replay in installed code."""

import json

LIBRARY = """
import datetime, time, uuid

def read():
    return {"now": datetime.datetime.now().isoformat(), "time": time.time(), "id": uuid.uuid4().hex}

def poll():
    return [datetime.datetime.now() for _ in range(5000)]
"""
PROGRAM = """
import json, mine, published, published.auth
published.poll()
print(json.dumps([mine.read(), published.read(), published.auth.read()]))
"""


def test_libraries_get_the_recorded_date_and_the_users_own_package_every_value(project, tmp_path):
    for module in ("mine/__init__", "published/__init__", "published/auth"):
        project.write(f"../site-packages/{module}.py", LIBRARY)
    for package in ("mine", "published"):
        project.write(f"../site-packages/{package}-1.dist-info/RECORD", f"{package}/__init__.py,,\n")
    project.write("../site-packages/mine-1.dist-info/direct_url.json", '{"url": "file:///src", "dir_info": {}}')
    project.env["PYTHONPATH"] = str(tmp_path / "site-packages")
    project.cli("record", "--", "python", "-c", PROGRAM)
    run = project.load()
    project.cli("verify", run.id)
    replay = project.load(next(summary.id for summary in project.store.summaries() if summary.kind == "verify"))
    pairs = zip(json.loads(run.output), json.loads(replay.output), strict=True)
    assert [[key for key in old if old[key] == new[key]] for old, new in pairs] == [["now", "time", "id"], ["now"], []]
    assert len(run.values) < 100
