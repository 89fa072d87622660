"""One pinned environment for each library. `python -m tests.agents.environments [WORD]` builds those that match.

None holds our package: `runopsy record` lends the one that runs it, which is this checkout's.
To move a pin, install the new version there and write `uv pip freeze` to the file in `locks/`.
"""

import fcntl
import os
import subprocess
import sys
from pathlib import Path

LOCKS = Path(__file__).with_name("locks")
ROOT = Path(os.environ.get("RUNOPSY_AGENT_ENVS") or Path(__file__).parents[2] / ".agent-envs").absolute()


def versions(name):
    return dict(line.split("==") for line in (LOCKS / f"{name}.txt").read_text().splitlines())


def environment(name):
    """The folder of an environment that holds just what its lock says."""
    folder, lock = ROOT / name, LOCKS / f"{name}.txt"
    stamp, wanted = folder / "installed.txt", f"{sys.implementation.cache_tag}\n{lock.read_text()}"
    ROOT.mkdir(parents=True, exist_ok=True)
    with open(ROOT / f"{name}.lock", "w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != wanted:
            print(f"Installing {name} in {folder}", flush=True)
            _uv("venv", "--allow-existing", "--python", sys.executable, folder)
            # A fork cannot write bytecode, and would compile the library anew each time.
            _uv("pip", "sync", "--compile-bytecode", "--python", folder, lock)
            stamp.write_text(wanted)
    return folder


def node_modules(name):
    """The packages that `locks/NAME.json` pins."""
    folder, wanted = ROOT / f"{name}-npm", (LOCKS / f"{name}.json").read_text()
    if not (stamp := folder / "installed.txt").exists() or stamp.read_text() != wanted:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text(wanted)
        subprocess.run(
            ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--silent"], cwd=folder, check=True
        )
        stamp.write_text(wanted)
    return folder / "node_modules"


def _uv(*words):
    subprocess.run([sys.executable, "-m", "uv", "-q", *words], check=True, env={**os.environ, "UV_SYSTEM_CERTS": "1"})


if __name__ == "__main__":
    for path in sorted(LOCKS.glob("*.txt")):
        if all(word in path.stem for word in sys.argv[1:]):
            environment(path.stem)
            if path.with_suffix(".json").exists():
                node_modules(path.stem)
