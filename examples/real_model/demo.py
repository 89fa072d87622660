"""A real model books the wrong driver, because one record was wrong for a while. Blame finds that record.

python examples/real_model/demo.py
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from depot import TICKET, Depot
from llama_server import serving


def main():
    with serving() as model_url, Depot(seed=1) as depot:
        folder = Path(tempfile.mkdtemp(prefix="real-model-demo-"))
        shutil.copy(Path(__file__).with_name("agent.py"), folder)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = {**os.environ, "MODEL_URL": model_url, "PATH": path, "RUNOPSY_STORE": str(folder / ".runopsy")}

        def run(*words):
            print(f"\n$ {shlex.join(words)}", flush=True)
            subprocess.run(words, cwd=folder, env=env, check=True)

        spoiled, _ = depot.spoil(2, "wrong")
        run("runopsy", "record", "--", "python", "agent.py", depot.url, TICKET)
        run("runopsy", "show", "last")
        print(f"\nThe right driver is {depot.route[-1]}. The record {spoiled} was wrong, and is now put right.")
        depot.spoiled.clear()
        run("runopsy", "blame", "last", "--check", f"grep -qx {depot.route[-1]} driver.txt", "--yes")
        print(f"\nBookings that reached the depot: {len(depot.bookings)}. The runs are in {folder}.")


if __name__ == "__main__":
    main()
