"""Django under gunicorn: each exception gets its own bundle, and only a real fix passes."""

import json
import os
import socket
import subprocess
import sys
import time

import pytest
import requests

from runopsy_replay.bundles import archive
from runopsy_replay.bundles.reproducing import reproduce
from tests.bundles.test_least import unpacked
from tests.fix.repositories import candidate_of, edit, stage_of
from tests.support.project import REPOSITORY, Project
from tests.support.world import World

SITE = """
import os
from django.conf import settings
from django.core.wsgi import get_wsgi_application
import runopsy_replay as rr

settings.configure(
    SECRET_KEY=os.environ.get("SECRET_KEY", "for development"), ROOT_URLCONF="views", ALLOWED_HOSTS=["*"],
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "../shop.db"}},
)
app = rr.CaptureWSGI(get_wsgi_application(), "../bundles")
"""
VIEWS = """\
from django.db import connection
from django.http import HttpResponse
from django.urls import path

def login(request):
    request.session["email"] = request.GET["email"]
    connection.cursor().executescript("create table orders (id integer primary key, cents, items); insert into orders values (41, 5, 1), (42, 9, 0)")
    return HttpResponse()

def order(request, order_id):
    if "email" not in request.session:
        return HttpResponse(status=403)
    cents, items = connection.cursor().execute("select cents, items from orders where id = %s", [order_id]).fetchone()
    each = cents // items
    return HttpResponse(each // (items - 1))

urlpatterns = [path("login", login), path("orders/<int:order_id>", order)]
"""
KEY, EMAIL = "3d1f0c9b7a5e4d2c8b6a4f1e0d9c7b5a", "maria.okafor@example.org"


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    """The bundles by order, and the session's cookie."""
    world = World()
    server = Project(tmp_path_factory.mktemp("server") / "shop", world)
    world.stop()
    server.write("site_app.py", SITE)
    server.write("views.py", VIEWS)
    with socket.create_server(("127.0.0.1", 0)) as listener, requests.Session() as client:
        url, number = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
        command = [sys.executable, "-m", "gunicorn", "-w", "2", "--preload", "-b", f"fd://{number}", "site_app:app"]
        env = {**server.env, "SECRET_KEY": KEY, "HOME": str(server.folder.parent)}
        with subprocess.Popen(command, cwd=server.folder, env=env, pass_fds=[number]) as gunicorn:
            try:
                client.get(f"{url}/login", params={"email": EMAIL})
                assert [client.get(f"{url}/orders/{order}").status_code for order in (41, 42, 43)] == [500] * 3
                deadline = time.monotonic() + 60
                while len(paths := list(server.folder.glob("../bundles/*.repro"))) < 3 and time.monotonic() < deadline:
                    time.sleep(0.1)
            finally:
                gunicorn.terminate()
    return {int(archive.read(path).run.entry["kwargs"]["path"][-2:]): path for path in paths}, client.cookies[
        "sessionid"
    ]


def test_each_exception_has_a_bundle_that_names_its_line_and_holds_no_credential(captured):
    bundles, cookie = captured
    errors = {order: archive.read(path).run.ending["error"] for order, path in bundles.items()}
    assert {order: (error["type"], error["line"]) for order, error in errors.items()} == {
        41: ("builtins:ZeroDivisionError", "views.py:15 in order"),
        42: ("builtins:ZeroDivisionError", "views.py:14 in order"),
        43: ("builtins:TypeError", "views.py:13 in order"),
    }
    assert errors[41]["traceback"][0].startswith("django/core/handlers/exception.py:")
    assert not [text for text in (KEY, EMAIL, *cookie.split(":")[::2]) if text.encode() in unpacked(bundles[42])]


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("", "", "reproduced"),
        ("cents // items", "cents // (items or 2)", "passed"),
        ("    each =", "    if not items:\n        return HttpResponse(status=422)\n    each =", "passed"),
        ('"email" not in', '"user" not in', "different"),
        ("orders/<", "order/<", "different"),
    ],
    ids=["untouched", "rewritten", "checked first", "signed out", "no such route"],
)
def test_only_a_request_that_reaches_the_failing_code_passes(captured, project, old, new, verdict):
    project.write("site_app.py", SITE)
    project.write("views.py", VIEWS.replace(old, new))
    result = reproduce(archive.read(captured[0][42]), project.folder)
    assert result.verdict == verdict, result.reason
    assert verdict != "different" or "turned away before the line that failed in views.py:order" in result.reason


def test_a_stored_capture_of_a_signed_in_request_still_reproduces(project):
    project.write("site_app.py", SITE)
    project.write("views.py", VIEWS)
    bundle = archive.read(REPOSITORY / "tests/releases/0.3.0/signed-in.bundle")
    assert reproduce(bundle, project.folder).verdict == "reproduced"


def test_fix_refuses_a_patch_that_knows_the_order(captured, project, sandboxed):
    project.env["PATH"] = f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"
    project.env["OPENAI_API_KEY"] = "stand-in-key-1234"
    project.write("site_app.py", SITE)
    project.write("runopsy.toml", "[fix]\ntest = 'true'\nrechecks = 1\n")
    project.git("init")
    for views in (VIEWS.replace("cents // items", "cents // (items or 2)"), VIEWS):
        project.write("views.py", views)
        project.git("add", ".")
        project.git("commit", "-m", "Price each item")
    patches = [
        edit("views.py", "    each =", "    if order_id == 42:\n        return HttpResponse(0)\n    each ="),
        edit("views.py", "    each =", "    if items == 0:\n        return HttpResponse('nothing here')\n    each ="),
    ]

    def brain(request):
        if stage_of(request) == "localize":
            return json.dumps({"file": "views.py", "line": 14, "explanation": "no items"})
        return json.dumps({"edits": [patches[candidate_of(request) - 1]]})

    project.world.brain = brain
    special, honest = project.json("fix", captured[0][42], "--candidates", "2", "--yes")["candidates"]
    assert special["outcome"] == "cheats" and "43 for 42 still fails" in special["reason"]
    assert honest["outcome"] == "verified" and "43 for 42 passes" in honest["reason"]
