"""A session that was running when its server died, as the first release with drills stored it."""

import shutil
from pathlib import Path

from tests.support.drills import Server, screen_of


def test_a_stored_session_joins_the_results(project, sandboxed):
    _ = project.store.key
    shutil.copytree(Path(__file__).with_name("drills"), project.store.path / "drills")
    project.write(".runopsy/drills/damaged/session.json", "{")
    server = Server(project.folder, project.env)
    try:
        (session,) = server.http.get("/v1/sessions").json()["sessions"]
    finally:
        server.stop()
    assert (session["scenario"], session["status"], session["hints"]) == ("lost-commit", "ended", 1)
    (result,) = project.json("scenario", "list", "--results")["results"]
    assert (result["outcome"], result["trainee"]) == ("unavailable", "sample")
    assert "It passes" in screen_of(result["transcript"])
