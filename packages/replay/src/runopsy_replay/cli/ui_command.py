"""Serve the app on this machine: read runs as conversations, fork them, and compare. Ctrl-C ends it."""

import argparse
import json
import signal
import sys
import threading
import webbrowser

from runopsy_replay.app.server import listen, serve


def _port(text: str) -> int:
    if not text.strip().isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port, from 0 to 65535")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--port", type=_port, default=0, metavar="N", help="default: any that is free")
    parser.add_argument("--no-open", action="store_true", help="only print the address")


def run(options: argparse.Namespace) -> int:
    def ready(address: str) -> None:
        print(json.dumps({"url": address}) if options.json else address, flush=True)
        print("That address lets one browser in. Ctrl-C ends the app, and stops its running forks.", file=sys.stderr)
        if not options.no_open:  # A browser in a terminal would keep us from answering it.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    def renewed(address: str) -> None:
        print(f"For another browser: {address}", file=sys.stderr, flush=True)

    _ = options.project.settings  # A fault in runopsy.toml is said here, not on every page.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    serve(options.project, listen(options.port), ready, renewed)
    return 0
