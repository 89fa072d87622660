import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.support.browser import browser  # noqa: F401

expect.set_options(timeout=30_000)


class App:
    """`runopsy ui`, started as a user starts it."""

    def __init__(self, project):
        self._project = project
        self.known = []
        """Where a tab may send requests."""
        self._start(project)

    def restart(self, page):
        page.goto("about:blank")
        self.end()
        self._start(self._project)
        page.goto(self.address)

    def _start(self, project):
        argv = [sys.executable, "-m", "runopsy_replay", "ui", "--no-open"]
        self.errors = project.folder.parent / "ui.log"
        with self.errors.open("a") as errors:
            options = {"cwd": project.folder, "env": project.env, "text": True}
            self.process = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=errors, **options)
        self.address = self.process.stdout.readline().strip()
        assert self.address, self.errors.read_text()
        self.url = self.address.partition("/?")[0]
        self.known.append(self.url)

    def end(self):
        self.process.terminate()
        self.process.communicate(timeout=60)


@pytest.fixture
def app(project):
    started = App(project)
    yield started
    started.end()
    assert "Traceback" not in started.errors.read_text(), started.errors.read_text()


@pytest.fixture
def page(browser, app):  # noqa: F811
    """A tab that has been let in. The test fails on a script's error, a dialog, or a request to anywhere else."""
    trouble = []
    context = browser.new_context(viewport={"width": 1280, "height": 800}, base_url=f"{app.url}/")
    context.set_default_timeout(30_000)
    context.on("weberror", lambda error: trouble.append(str(error.error)))
    context.on("console", lambda said: "Failed to load resource" in said.text or trouble.append(said.text))
    context.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
    context.on("request", lambda request: request.url.startswith(tuple(app.known)) or trouble.append(request.url))
    tab = context.new_page()
    tab.goto(app.address)
    yield tab
    context.close()
    assert trouble == []
