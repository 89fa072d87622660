"""An ordinary Flask application, whose failures a bundle may or may not hold."""

import shutil
import sys

import pytest

from runopsy_replay.bundles import archive
from runopsy_replay.bundles.reproducing import reproduce
from runopsy_replay.capture.failures import FailedResponse
from runopsy_replay.capture.requests import sender

SHOP = """
import datetime, os, sqlite3, urllib.request, uuid
import flask, sqlalchemy as sa
import runopsy_replay as rr

carts = sa.Table("carts", sa.MetaData(), sa.Column("id", sa.Uuid, default=uuid.uuid4, primary_key=True),
                 sa.Column("at", sa.DateTime, default=datetime.datetime.now))
app = flask.Flask(__name__)
os.makedirs(app.instance_path, exist_ok=True)
engine = sa.create_engine(f"sqlite:///{app.instance_path}/shop.db")
app.wsgi_app = rr.CaptureWSGI(app.wsgi_app, "bundles")
warm = False

@app.post("/cart")
def cart():
    with engine.begin() as db:
        made = db.execute(carts.insert().returning(carts)).one()
        urllib.request.urlopen(f"{os.environ['API']}/{made.id}/{made.at.isoformat()}").read()
        return str([1 / n for n, in db.exec_driver_sql("select n from stock")])

@app.post("/claim")
def claim():
    with engine.begin() as db:
        claimed = db.exec_driver_sql("update jobs set state = 'taken' where state = 'new'").rowcount
    return ["idle"][claimed]

@app.post("/cached")
def cached():
    return {False: "cold"}[warm]

if __name__ == "__main__":
    carts.create(engine)
    sqlite3.connect(engine.url.database).executescript(
        "create table stock (n); create table jobs (state); insert into stock values (0); insert into jobs values ('new')"
    )
    warm = True
    for path in ("/cart", "/claim", "/cached"):
        app.test_client().post(path, buffered=True)
"""


def test_only_a_bundle_that_holds_the_failure_can_pass(project):
    project.write("shop.py", SHOP)
    project.env["API"] = project.world.url
    project.run(sys.executable, "shop.py")
    shutil.rmtree(project.folder / "instance")
    found = {it.run.entry["kwargs"]["path"]: it for it in map(archive.read, project.folder.glob("bundles/*.repro"))}

    def outcome(path):
        result = reproduce(found[path], project.folder)
        return f"{result.verdict}: {result.reason}"

    assert outcome("/cart").startswith("reproduced")  # Its URL holds both of the columns' defaults.
    assert outcome("/cached").startswith("incomplete: It does not fail, but that proves nothing. The code is as it was")
    project.edit("shop.py", "from stock", "from stock join jobs")
    assert (said := outcome("/cart")).startswith("incomplete") and 'no rows of "jobs"' in said
    assert (said := outcome("/claim")).startswith("incomplete") and "(UPDATE jobs) changed 1 row(s)" in said


def test_being_sent_to_sign_in_for_want_of_a_redacted_cookie_is_no_pass():
    def app(environ, start_response):
        start_response("302 Found", [("Location", environ["PATH_INFO"])])
        return []

    send, headers = sender(app, {"protocol": "wsgi"}), {"cookie": "session=[REDACTED]"}
    assert send(path="/thanks", headers=headers)["status"] == 302
    with pytest.raises(FailedResponse, match="credentials were redacted"):
        send(path="/accounts/login?next=/", headers=headers)
