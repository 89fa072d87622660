"""Print the script that completes commands and options. Load it with `eval "$(runopsy completion bash)"`."""

import argparse

from argcomplete.shell_integration import shellcode

from runopsy_replay.cli.common import report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="your shell")


def run(options: argparse.Namespace) -> int:
    script = shellcode(["runopsy"], shell=options.shell)
    report(options, lambda: {"script": script}, lambda _: script)
    return 0
