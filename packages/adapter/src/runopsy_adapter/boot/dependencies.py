"""Installs our dependencies for another version of Python, in a folder of ours. `sitecustomize` runs it as a script.

They come from the user's own package index, at the versions that we run with.
"""

import contextlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import tempfile


def _requirements() -> list[str]:
    listed = importlib.metadata.requires("runopsy-replay") or []
    names = [re.split(r"[^\w.-]", line)[0] for line in listed if "extra ==" not in line]
    return [f"{name}=={importlib.metadata.version(name)}" for name in names]


def _installers(python: str) -> list[list[str]]:
    uv = os.environ.get("UV") or shutil.which("uv")
    with_pip = [[sys.executable, "-m", "pip", "--python", python, "install"], [python, "-m", "pip", "install"]]
    return [[uv, "pip", "install", "--compile-bytecode", "--python", python], *with_pip] if uv else with_pip


def install(python: str, folder: str) -> None:
    print(f"runopsy: installing its dependencies for {python}, once, in {folder}.", file=sys.stderr)
    os.makedirs(os.path.dirname(folder), exist_ok=True)
    complaints = []
    for installer in _installers(python):
        with tempfile.TemporaryDirectory(dir=os.path.dirname(folder)) as unfinished:
            command = [*installer, "--quiet", "--target", f"{unfinished}/all", *_requirements()]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
            if done.returncode == 0:
                with contextlib.suppress(OSError):  # Another recording was quicker.
                    os.rename(f"{unfinished}/all", folder)
                return
            complaints.append(done.stderr.strip()[-500:])
    print(f"runopsy: that failed: {complaints[0]}", file=sys.stderr)


if __name__ == "__main__":
    try:
        install(*sys.argv[1:])
    except (OSError, importlib.metadata.PackageNotFoundError) as error:
        sys.exit(f"runopsy: that failed: {error}")
