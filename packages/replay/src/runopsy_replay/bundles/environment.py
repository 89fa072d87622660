"""The variables, time zone and random seed of a repro. They are set inside the isolated process, never outside it."""

import importlib.util
import os
import random
import re
import tempfile
import time
from typing import TYPE_CHECKING, Any

import orjson

from runopsy_core.redaction import PLACEHOLDER, PLACEHOLDERS, is_secret_variable

if TYPE_CHECKING:
    from runopsy_replay.bundles.bundle import Bundle

_NEVER_SET = re.compile(r"(?:LD_|DYLD_|PYTHON|RUNOPSY_|XDG_|GIT_).*|PATH|HOME|TMPDIR|PWD|SHELL|BASH_ENV|ENV")
"""They say which code is loaded, or where things are on this machine."""
_PROVIDERS = {
    "OPENAI": re.compile(r"(.*)/(?:chat/completions|responses|embeddings)"),
    "ANTHROPIC": re.compile(r"(.*)/v1/messages"),
}


def variables_of(bundle: "Bundle") -> dict[str, str]:
    return {name: text for name, text in (bundle.settings | bundle.flags).items() if not _NEVER_SET.fullmatch(name)}


def plugin_for(bundle: "Bundle") -> tuple[str, Any]:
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
    wsgi = bundle.run.entry.get("protocol") == "wsgi"
    return __name__, {"variables": variables | variables_of(bundle), "defaults": defaults, "seed": seed, "wsgi": wsgi}


def prepare(job: Any, replayer: Any, argument: dict[str, Any]) -> None:
    os.environ.update(argument["variables"])
    for name, text in argument["defaults"].items():
        os.environ.setdefault(name, text)
    time.tzset()
    if argument["wsgi"] and importlib.util.find_spec("flask"):
        _lend_instance_folder()
    random.seed(argument["seed"])


def _lend_instance_folder() -> None:
    """Flask applications make theirs as they start. Git leaves it out of a checkout, which is read-only here."""
    application = importlib.import_module("flask").Flask
    find, lent = application.auto_find_instance_path, tempfile.mkdtemp()
    application.auto_find_instance_path = lambda app: path if os.path.isdir(path := find(app)) else lent
