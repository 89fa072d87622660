"""Counts the probes of `runopsy fix` and of `git bisect run` on generated histories.

Run it from the top of a clone: `python -m benchmarks.bisect_probes`. The repro itself counts its runs.
A history has 200 commits, with merges and commits that do not build. Only git is told that the first commit is good.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.fix.repositories import SHELL_REPRO, tangled

PLANTED = (9, 26, 43, 61, 84, 106, 123, 150, 171, 197)


def compare(folder: Path, planted: int) -> tuple[object, ...]:
    repository, log, script = folder / "repository", folder / "count/log", folder / "repro.sh"
    repository.mkdir()
    log.parent.mkdir()
    ids, broken = tangled(repository, planted, seed=planted)
    script.write_text(f"echo >> {log}\n{SHELL_REPRO}")

    def run(*argv: object) -> tuple[str, int]:
        log.write_text("")
        done = subprocess.run(list(map(str, argv)), cwd=repository, capture_output=True, text=True, check=True)
        return done.stdout, len(log.read_text())

    words = ("--repro-cmd", f"sh {script}", "--allow-path", log.parent, "--until", "bisect", "--yes", "--json")
    printed, total = run(sys.executable, "-m", "runopsy_replay", "fix", "The value is wrong", *words)
    found = json.loads(printed)
    phases = re.findall(r"^# (search|bisect|recheck):", Path(found["files"]["bisect.log"]).read_text(), re.MULTILINE)
    run("git", "bisect", "start", "HEAD", ids[0])
    printed, by_git = run("git", "bisect", "run", "sh", script)
    same = found["first_bad_commit"] == ids[planted] and f"{ids[planted]} is the first" in printed
    return planted, len(broken), same, by_git, *map(phases.count, ("bisect", "search", "recheck")), total


if __name__ == "__main__":
    print("planted", "broken", "same", "git", "bisect", "search", "recheck", "total", sep="\t")
    for number in PLANTED:
        with tempfile.TemporaryDirectory() as scratch:
            print(*compare(Path(scratch), number), sep="\t", flush=True)
