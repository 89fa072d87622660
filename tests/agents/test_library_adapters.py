"""The conformance suite over the adapters whose libraries are too heavy for `make test`."""

import os
import shutil

import pytest

from runopsy_replay.conformance import Conformance
from tests.agents.environments import environment
from tests.agents.test_libraries import AGENTS
from tests.support.project import REPOSITORY


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", [name for name, agent in AGENTS.items() if agent.has_adapter])
def test_an_adapter_conforms(name, tmp_path, bare_env, monkeypatch, cell):
    cell(AGENTS[name].title, "Conformance", "**fails**")
    folder = shutil.copytree(REPOSITORY / "examples/frameworks", tmp_path / "project")
    monkeypatch.setattr(os, "environ", bare_env(environment(name) / "bin"))
    with Conformance(["python", f"{name}_agent.py"], folder) as suite:
        suite.check_all("sandbox")
    cell(AGENTS[name].title, "Conformance", "passes")
