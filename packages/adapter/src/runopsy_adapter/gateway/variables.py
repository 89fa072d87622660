"""The variables that lead a program to the gateway."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from runopsy_adapter.gateway.authority import TRUST_VARIABLES, WGET_SETTINGS
from runopsy_adapter.gateway.choosing import limits_node
from runopsy_adapter.gateway.logins import PROVIDERS

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_DROPPED = re.compile(r"(?i)(no|all)_proxy|npm_config_(https?_|no)?proxy")
_BASE_URL = re.compile(rf"\w*({PROVIDERS})\w*_(BASE_URL|API_BASE|API_URL|ENDPOINT|HOST)")
NODE_PRELOAD = Path(__file__).with_name("node_sockets.cjs")


def leading_to(
    environment: Mapping[str, str],
    port: int,
    token: str,
    bundle: str,
    argv: Sequence[str] = (),
    *,
    is_known: bool,
    leads_scrubbed: bool = True,
    can_read: Callable[[str], bool] = lambda url: True,
) -> dict[str, str]:
    """A coding agent that `is_known` heeds the proxy, and would behave otherwise with another base URL.

    With `leads_scrubbed`, Node gives these variables also to a child whose environment it has emptied.
    """
    led = {name: value for name, value in environment.items() if not _DROPPED.fullmatch(name)}
    led |= dict.fromkeys(_PROXY_VARIABLES, f"http://runopsy:{token}@127.0.0.1:{port}")
    led |= dict.fromkeys(TRUST_VARIABLES, bundle)
    led["WGETRC"] = bundle + WGET_SETTINGS
    if not any(map(environment.get, _PROXY_VARIABLES)):  # Or Node's requests would newly take the user's proxy.
        led["NODE_USE_ENV_PROXY"] = "1"
    led["RUNOPSY_GATEWAY"] = base = f"http://127.0.0.1:{port}/{token}"
    led["NODE_OPTIONS"] = f"{_node_preload(argv, environment)} {environment.get('NODE_OPTIONS', '')}".strip()
    if leads_scrubbed:
        ours = (*_PROXY_VARIABLES, *TRUST_VARIABLES, "WGETRC", "RUNOPSY_GATEWAY", "NODE_OPTIONS", "RUNOPSY_LEADING")
        led["RUNOPSY_LEADING"] = " ".join(ours)
    # Deno may be permitted to reach only the provider's own host.
    heeds_proxy = is_known or any(os.path.basename(word) == "deno" for word in argv)
    for name, value in environment.items():
        if (
            not heeds_proxy
            and _BASE_URL.fullmatch(name)
            and value.startswith(("http://", "https://"))
            and can_read(value)
        ):
            led[name] = f"{base}/{value.replace('://', '/', 1)}"
    return led


def leading_names(led: Mapping[str, str]) -> list[str]:
    """Of an environment from `leading_to`: the variables that a child needs, though its own are emptied."""
    return led.get("RUNOPSY_LEADING", "").split()


def _node_preload(argv: Sequence[str], environment: Mapping[str, str]) -> str:
    """A Node with limited permissions may not read our file. It gets the text, which slows its start a little."""
    if not limits_node(argv, environment.get("NODE_OPTIONS", "")):
        return f'--require "{NODE_PRELOAD}"'
    start = 'import {createRequire} from "node:module"; const require = createRequire("/");\n'
    return f"--import=data:text/javascript,{quote(start + NODE_PRELOAD.read_text())}"
