"""The variables that told a program where its servers were. With other values, none of its calls would match."""

import re
from collections.abc import Mapping

from runopsy_replay.bundles.bundle import Recording

_SERVER = re.compile(r"https?://[^/?#@]+[^?#]*")
_POSTGRES = re.compile(r"(postgres(?:ql)?(?:\+\w+)?)://[^?]*/([^/?]+)(?:\?.*)?")


def address_variables(run: Recording, environment: Mapping[str, str]) -> dict[str, str]:
    """Each value says no more than the run's calls do: the start of a URL, or a database's name."""
    requests = (call.get("args") for call in run.calls if call["k"] in ("http", "model"))
    urls = {f"{str(request.get('url')).partition('?')[0]}/" for request in requests if isinstance(request, dict)}
    facts = (call.get("m", {}) for call in run.calls if call["k"] == "sql")
    databases = {fact.get("database") for fact in facts if fact.get("dialect") == "postgres"}
    found = {}
    for name, value in sorted(environment.items()):
        if _SERVER.fullmatch(value) and any(url.startswith(f"{value.rstrip('/')}/") for url in urls):
            found[name] = value
        elif (match := _POSTGRES.fullmatch(value)) and match[2] in databases:
            # A repro's SQL goes to its scratch database, whatever the host and the login.
            found[name] = f"{match[1]}://localhost/{match[2]}"
    return found
