"""Runs llama.cpp's server on loopback."""

import contextlib
import shutil
import socket
import subprocess
import sys
import time
import urllib.request

from agent import HOPS
from model_file import MODEL, model_file


@contextlib.contextmanager
def serving(model=MODEL, threads=2):
    """Gives the server's address."""
    if not shutil.which("llama-server"):
        sys.exit("llama-server is not on PATH; install llama.cpp, as docs/accuracy.md shows.")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    slots = len(HOPS) + 1
    options = ["--port", port, "--threads", threads, "--parallel", slots, "--ctx-size", 1024 * slots, "--cache-ram", 0]
    command = ["llama-server", "--model", model_file(model), *options]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while not answers(url := f"http://127.0.0.1:{port}"):
                if server.poll() is not None:
                    sys.exit(f"llama-server ended with {server.returncode}; run it yourself to see why: {server.args}")
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(f"{url}/health"):
        return True
    return False
