"""A user's folder, driven as a user would drive it: through child processes."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from runopsy_core.store.runs import Store
from tests.support import warm_cli

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared"

PRELUDE = """\
import json, os, sys, time
from pathlib import Path
import runopsy_replay as rr

URL = os.environ["WORLD"]

def post(path, **body):
    import httpx
    return httpx.post(URL + path, json=body, verify=False).json()

def get(path):
    import httpx
    return httpx.get(URL + path, verify=False).json()
"""

SHOP = """
@rr.tool(effect="read")
def lookup_order(order_id):
    return {"status": "lost", "cents": 499}

@rr.tool(effect="write")
def write_note(text):
    Path("note.txt").write_text(text)

@rr.tool(effect="external")
def charge_card(order_id, cents):
    return post("/charges", order_id=order_id, cents=cents)

@rr.agent(workspace=".")
def main():
    order = lookup_order("42")
    write_note(order["status"])
    if order["status"] == "lost":
        return charge_card("42", order["cents"])
    return order["status"]
"""
"""Its steps: 1 lookup_order, 2 write_note, 3 charge_card, 4 the POST inside that."""


def _expecting(code, done):
    assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


class Project:
    def __init__(self, folder, world):
        self.folder, self.world = folder, world
        folder.mkdir(exist_ok=True)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("RUNOPSY_", "PYTEST_"))}
        self.env |= {"WORLD": world.url, "OPENAI_BASE_URL": f"{world.url}/v1", "ANTHROPIC_BASE_URL": world.url}
        self.env |= {"OPENAI_API_KEY": "none", "ANTHROPIC_API_KEY": "none", "PYTHONDONTWRITEBYTECODE": "1"}
        self.env["PATH"] = f"{os.path.dirname(sys.executable)}{os.pathsep}{self.env['PATH']}"

    @property
    def store(self):
        return Store(self.folder / ".runopsy")

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        (self.folder / name).write_text(text.replace(old, new))

    def agent(self, source, call="main()"):
        """Write agent.py: the prelude, `source`, and `call` under a main guard."""
        return self.write("agent.py", f"{PRELUDE}{textwrap.dedent(source)}\nif __name__ == '__main__':\n    {call}\n")

    def run(self, *argv, code=0, **options):
        options = {"cwd": self.folder, "env": self.env, "input": "", "timeout": 200, **options}
        return _expecting(code, subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options))

    def record(self, source, call="main()", code=0):
        """Write and run an agent, and return its run."""
        self.agent(source, call)
        self.run(sys.executable, "agent.py", code=code)
        return self.load()

    def cli(self, *words, code=0, **options):
        if words and words[0] in warm_cli.COMMANDS and not options and "PYTHONPATH" not in self.env:
            return _expecting(code, warm_cli.run(list(map(str, words)), self.folder, self.env, timeout=200))
        return self.run(sys.executable, "-m", "runopsy_replay", *words, code=code, **options)

    def json(self, *words, code=0):
        return json.loads(self.cli(*words, "--json", code=code).stdout)

    def load(self, name="last"):
        return self.store.load(name)

    def plan(self, *words, run="last"):
        return self.json("plan", run, *words, "-o", self.folder.parent / "plan.json")

    def apply(self, code=0):
        return self.json("apply", self.folder.parent / "plan.json", "--yes", code=code)

    def fork(self, *words, run="last", code=0):
        """Plan, apply, and return the fork."""
        self.plan(*words, run=run)
        return self.load(self.apply(code)["run"])

    def caveats(self, *words, run="last"):
        return {caveat["code"]: caveat["message"] for caveat in self.plan(*words, run=run)["caveats"]}

    def files(self):
        paths = (path for path in self.folder.rglob("*") if path.is_file() and ".runopsy" not in path.parts)
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in paths}

    def git(self, *words, **options):
        identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "init.defaultBranch=main")
        return self.run("git", *identity, *words, **options).stdout.strip()


def stored_bytes(folder):
    """Everything in a store, with the compressed parts unpacked."""
    from runopsy_core import disk
    from runopsy_core.store.vault import Vault

    parts = []
    for path in (path for path in Path(folder).rglob("*") if path.is_file()):
        parts.append(data := path.read_bytes())
        if path.name == "vault":
            parts += Vault(path).nodes().values()
        elif data.startswith(b"RRS1"):
            parts.append(disk.read_sealed(path))
    return b"\n".join(parts)
