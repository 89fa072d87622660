import pytest

from tests.support.browser import browser  # noqa: F401


@pytest.fixture
def visit(browser):  # noqa: F811
    """Opens a page's file. The test fails on any console message, error, dialog or other request."""
    trouble, pages = [], []

    def open_page(path, **options):
        page = browser.new_page(viewport={"width": 1280, "height": 800}, **options)
        pages.append(page)
        for event in ("console", "pageerror"):
            page.on(event, lambda message: trouble.append(str(message)))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert trouble == []
