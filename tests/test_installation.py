"""The README's example, as a new user gets it."""

import os
import re
import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support.project import REPOSITORY


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_readme_example_runs_outside_the_checkout(project, tmp_path, source):
    clone = tmp_path / "clone"
    shutil.copytree(REPOSITORY / "packages", clone / "packages", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY / name, clone)
    uv = [sys.executable, "-m", "uv", "-q"]
    project.env["UV_SYSTEM_CERTS"] = "1"
    if source == "wheel":
        project.run(*uv, "build", "--wheel", clone, "-o", tmp_path)
        target = next(tmp_path.glob("*.whl"))
    else:
        for words in (("init", "-q"), ("add", "."), ("commit", "-qm", "first")):
            project.git("-C", clone, *words)
        target = f"git+file://{clone}"
    project.run(*uv, "venv", "-p", sys.executable, tmp_path / "venv")
    project.run(
        *uv, "pip", "install", "-p", tmp_path / "venv", "-c", REPOSITORY / "requirements.lock", target, "openai"
    )
    project.env["PATH"] = f"{tmp_path}/venv/bin{os.pathsep}{project.env['PATH']}"
    project.write("agent.py", re.search(r"```python\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[1])
    project.env["SHOP_URL"] = project.world.url
    commands = re.search(r"```sh\n(runopsy record.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)[1]
    output = project.run("sh", "-ec", commands.replace("apply plan.json", "apply plan.json --yes")).stdout
    assert (len(project.world.ledger), '+ "It was delivered.\\n"' in output) == (1, True)
    assert "ok" in project.run("runopsy", "verify", "last").stdout
    argv = ["runopsy", "ui", "--no-open"]
    with subprocess.Popen(argv, cwd=project.folder, env=project.env, stdout=subprocess.PIPE, text=True) as app:
        try:
            address = app.stdout.readline().strip()
            with httpx.Client(base_url=address.partition("/?")[0], trust_env=False, timeout=60) as client:
                assert "agent.py" in client.get(address).text
                assert [client.get(f"/static/{name}").status_code for name in ("app.js", "app.css")] == [200, 200]
        finally:
            app.terminate()
