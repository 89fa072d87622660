"""The variables, time zone and random seed of a repro."""

import re

import orjson

from runopsy_core.run.records import protocol_of
from runopsy_core.secrets.redaction import PLACEHOLDER, PLACEHOLDERS, is_secret_variable
from runopsy_replay.bundles.bundle import Bundle
from runopsy_replay.forks.protocol import Environment

_NEVER_SET = re.compile(r"(?:LD_|DYLD_|PYTHON|RUNOPSY_|XDG_|GIT_).*|PATH|HOME|TMPDIR|PWD|SHELL|BASH_ENV|ENV")
"""They say which code is loaded, or where things are on this machine."""
_PROVIDERS = {
    "OPENAI": re.compile(r"(.*)/(?:chat/completions|responses|embeddings)"),
    "ANTHROPIC": re.compile(r"(.*)/v1/messages"),
}


def variables_of(bundle: Bundle) -> dict[str, str]:
    return {name: text for name, text in (bundle.settings | bundle.flags).items() if not _NEVER_SET.fullmatch(name)}


def environment_of(bundle: Bundle, *, live_model: bool = False) -> Environment:
    """This machine has neither the server's keys nor its endpoints, and with no network it needs only their shape."""
    variables = {"TZ": zone} if (zone := bundle.env.get("timezone")) else {}
    names = PLACEHOLDERS.findall(orjson.dumps([bundle.run.entry, bundle.run.calls]).decode())
    defaults = {name: f"[REDACTED:{name}]" for name in names if is_secret_variable(name)}
    for call in reversed(bundle.run.calls):
        url = call["args"].get("url") if call["k"] == "model" and isinstance(call.get("args"), dict) else None
        for provider, path in _PROVIDERS.items():
            if base := path.fullmatch(str(url)):
                variables[f"{provider}_BASE_URL"] = base[1]
                defaults[f"{provider}_API_KEY"] = PLACEHOLDER
    seed = bundle.env.get("random_seed")
    wsgi = protocol_of(bundle.run.entry) == "wsgi"
    variables |= variables_of(bundle)
    if live_model:  # Where a live model is, and its key, are today's.
        variables = {name: text for name, text in variables.items() if not name.endswith("_BASE_URL")}
    return Environment(variables=variables, defaults=defaults, seed=seed, wsgi=wsgi)
