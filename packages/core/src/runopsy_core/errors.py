"""Errors meant for people: each message names the cause and the next step."""

import sys


class RunopsyError(Exception):
    """Bad usage or bad input. The command line exits with 2."""

    exit_code = 2


class Refused(RunopsyError):
    """Nothing was run, for safety. The command line exits with 3."""

    exit_code = 3


class CannotRestore(RunopsyError):
    """A recorded value cannot be turned back into the type that it had."""


EXTRAS = {
    "age": "pyrage",
    "cloud": "httpx pynacl pyrage pyyaml",
    "dask": "distributed",
    "drills": "'asyncssh>=2.25'",
    "fix": "openai anthropic",
    "fsspec": "fsspec",
    "mcp": "'mcp>=2.4'",
    "postgres": "'psycopg[binary]>=3.2'",
}
"""Each extra's packages, as words for pip. That works whether we came from a clone, from git or from a wheel."""


def needs_extra(what: str, extra: str) -> str:
    return f"{what} needs the `{extra}` extra; install it with `pip install {EXTRAS[extra]}`."


def describe_os_error(error: OSError) -> str:
    place = f" ({error.filename})" if error.filename else ""
    return f"{error.strerror or error}{place}"


def platform_refusal() -> str | None:
    if sys.platform != "win32":
        return None
    return "Windows is not supported, because runs need POSIX locks and process groups; use WSL 2 or a Linux container."
