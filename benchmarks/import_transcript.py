"""Imports Claude Code transcripts of growing size, and prints each import's CPU time and peak memory.

Usage: python benchmarks/import_transcript.py [MEGABYTES ...]
"""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

WORDS = [f"word{number}" for number in range(5000)]


def write_transcript(path: Path, size: int) -> int:
    """Returns how many tool calls it holds. Each has a result of about 4 kB."""
    draw, calls = random.Random(0), 0
    with path.open("w") as file:
        while file.tell() < size:
            calls += 1
            output = "\n".join(" ".join(draw.choices(WORDS, k=8)) for _ in range(55))
            use = {"type": "tool_use", "id": f"t{calls}", "name": "Bash", "input": {"command": f"cat {calls}.txt"}}
            result = {"type": "tool_result", "tool_use_id": f"t{calls}", "content": output}
            for role, block in (("assistant", use), ("user", result)):
                message = {"id": f"m{calls}", "role": role, "content": [block]}
                print(json.dumps({"type": role, "uuid": f"{role}{calls}", "message": message}), file=file)
    return calls


def main() -> None:
    for megabytes in map(int, sys.argv[1:] or (20, 200)):
        with tempfile.TemporaryDirectory() as folder:
            calls = write_transcript(Path(folder, "session.jsonl"), megabytes * 10**6)
            for words in (["import", "session.jsonl"], ["plan", "last", "--at", "2"]):
                command = [sys.executable, "-m", "runopsy_replay", *words]
                process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                cost = f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB at most"
                print(f"{megabytes} MB, {calls:,} tool calls, {words[0]}: {cost}", flush=True)


if __name__ == "__main__":
    main()
