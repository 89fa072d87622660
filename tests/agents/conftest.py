"""What the tests of other people's agents share: a bare user, no network, and the table that they print."""

import os
from pathlib import Path

import pytest

from tests.agents.world import OFFLINE
from tests.support import programs

_rows = {}


@pytest.fixture(autouse=True)
def loopback_alone():
    programs.require_sandbox()
    if Path("/proc/net/route").read_text().splitlines()[1:]:
        pytest.fail("These tests run other people's code, so they need the network shut off: use `make test-agents`.")


@pytest.fixture
def bare_env(tmp_path):
    """Gives the variables of a user with an empty home folder, whose PATH begins with the given folder."""
    (home := tmp_path / "home").mkdir()
    return lambda folder: {
        "PATH": f"{folder}{os.pathsep}/usr/bin:/bin",
        "HOME": str(home),
        "LANG": "C.UTF-8",
        **OFFLINE,
    }


@pytest.fixture
def cell():
    """`cell(agent, column, text)` fills the table that ends the output."""
    return lambda agent, column, text: _rows.setdefault(agent, {}).update({column: text})


def pytest_terminal_summary(terminalreporter):
    columns = list(dict.fromkeys(column for row in _rows.values() for column in row))
    lines = [["Agent", *columns], *([agent, *(row.get(it, "") for it in columns)] for agent, row in _rows.items())]
    for number, cells in enumerate(lines if _rows else ()):
        terminalreporter.line(f"| {' | '.join(cells)} |")
        if not number:
            terminalreporter.line("|---" * len(cells) + "|")
