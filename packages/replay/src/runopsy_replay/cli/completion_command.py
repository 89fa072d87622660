"""Print the script that completes commands, options, runs, steps and datasets.

In bash, load it with `eval "$(runopsy completion bash)"`, and likewise in zsh. In fish, use
`runopsy completion fish | source`.
"""

import argparse

from argcomplete.shell_integration import shellcode

from runopsy_replay.cli.common import report

_START_ZSH_COMPLETION = "(( $+functions[compdef] )) || { autoload -Uz compinit && compinit -i; }\n"
"""A zsh with no framework has not started its completion system."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="your shell")


def run(options: argparse.Namespace) -> int:
    script = shellcode(["runopsy"], shell=options.shell)
    if options.shell == "zsh":
        tag, _, rest = script.partition("\n")  # zsh looks for `#compdef` on the first line.
        script = f"{tag}\n{_START_ZSH_COMPLETION}{rest}"
    report(options, lambda: {"script": script}, lambda _: script)
    return 0
