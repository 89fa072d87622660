"""Records a run that goes wrong on a stale tool result, and forks it with that result corrected.

    python examples/support/demo.py [--model NAME] [--ui]

With --model, that real model answers, through OPENAI_API_KEY and OPENAI_BASE_URL.
With --ui, the app then opens on the demo's store, and the shop stays up for further forks.
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import servers


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".runopsy" not in path.parts}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--ui", action="store_true")
    options = parser.parse_args()
    model = options.model
    shop, folder = servers.start(), Path(tempfile.mkdtemp(prefix="support-demo-"))
    shutil.copy(Path(__file__).with_name("agent.py"), folder)
    env = {**os.environ, "SHOP_URL": shop.url, "MODEL": model or "scripted", "RUNOPSY_STORE": str(folder / ".runopsy")}
    if not model:
        env |= {"OPENAI_BASE_URL": f"{shop.url}/v1", "OPENAI_API_KEY": "none"}

    def run(program, *words, stdout=None):
        print(f"\n$ {shlex.join([program, *words])}", flush=True)
        start = [sys.executable] + ["-m", "runopsy_replay"] * (program == "runopsy")
        subprocess.run([*start, *words], cwd=folder, env=env, check=True, stdout=stdout)

    run("python", "agent.py")
    ledger, files = list(shop.ledger), files_in(folder)
    run("runopsy", "show", "last")
    change = ("--at", "2", "--result", '{"status": "delivered"}')
    # `apply` prints the plan before it runs, so once is enough.
    run("runopsy", "plan", "last", *change, "-o", ".runopsy/plan.json", stdout=subprocess.DEVNULL)
    run("runopsy", "apply", ".runopsy/plan.json", "--yes")
    run("runopsy", "diff", "last")
    print("\nThe shop's ledger after both runs:")
    for kind, entry in shop.ledger:
        print(f"  {kind:8} {json.dumps(entry)}")
    untouched = files_in(folder) == files
    print(f"Entries added by the fork: {len(shop.ledger) - len(ledger)}.")
    print(f"The working folder {folder} is {'as the recording left it' if untouched else 'CHANGED'}.")
    if options.ui:
        with contextlib.suppress(KeyboardInterrupt):
            run("runopsy", "ui")
    return 0 if untouched and shop.ledger == ledger else 1


if __name__ == "__main__":
    sys.exit(main())
