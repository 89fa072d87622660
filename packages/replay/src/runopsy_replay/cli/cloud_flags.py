"""What `replay --cloud` adds to a replay's options."""

from typing import Annotated

from runopsy_replay.operations.requests import Option, Request
from runopsy_replay.text import typed


def _there(said: str, metavar: str | None = None) -> Option:
    return Option(said, metavar, group="on GitHub Actions")


class CloudOptions(Request):
    cloud: Annotated[bool, _there("replay there, and bring the result home")] = False
    preview: Annotated[bool, _there("list what would be sent, and send nothing")] = False
    detach: Annotated[bool, _there("start it and return; `runopsy cloud watch` fetches it")] = False
    ref: Annotated[str | None, _there("run this branch or tag of the remote instead of the working tree", "REF")] = None
    env: Annotated[
        dict[str, str],
        Option("pass this variable on; never a secret", "NAME[=VALUE]", typed.variable, "on GitHub Actions"),
    ] = {}
    allow_file: Annotated[list[str], _there("send a file that looks like a credential", "PATH")] = []
    request_id: Annotated[str | None, _there("a repeated command attaches to this request's run", "ID")] = None
    remote: Annotated[str | None, _there("the git remote (default: origin)", "NAME")] = None
