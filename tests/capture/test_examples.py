import sys

import pytest

from tests.support.project import REPOSITORY


@pytest.mark.parametrize("kind", ["fastapi", "flask", "agent"])
def test_an_example_is_reproduced_elsewhere_and_passes_once_its_query_is_fixed(project, request, kind):
    if kind == "fastapi":
        request.getfixturevalue("postgres")  # Skips where there is none.
    printed = project.run(sys.executable, REPOSITORY / "examples/capture/demo.py", kind).stdout
    assert printed.splitlines()[-2:] == ["before the fix: reproduced 1 of 1", "after the fix: passed"]
