"""The variables that lead a program to the gateway."""

import re
from collections.abc import Mapping
from pathlib import Path

from runopsy_adapter.gateway.authority import TRUST_VARIABLES
from runopsy_adapter.gateway.logins import PROVIDERS

_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_DROPPED = re.compile(r"(?i)(no|all)_proxy|npm_config_(https?_|no)?proxy")
_BASE_URL = re.compile(rf"\w*({PROVIDERS})\w*_(BASE_URL|API_BASE|API_URL|ENDPOINT|HOST)")
NODE_PRELOAD = Path(__file__).with_name("node_fetch.cjs")


def leading_to(environment: Mapping[str, str], port: int, token: str, bundle: str, *, is_known: bool) -> dict[str, str]:
    """A coding agent that `is_known` heeds the proxy, and would behave otherwise with another base URL."""
    led = {name: value for name, value in environment.items() if not _DROPPED.fullmatch(name)}
    led |= dict.fromkeys(_PROXY_VARIABLES, f"http://runopsy:{token}@127.0.0.1:{port}")
    led |= dict.fromkeys(TRUST_VARIABLES, bundle)
    led["NODE_USE_ENV_PROXY"] = "1"
    led["RUNOPSY_GATEWAY"] = base = f"http://127.0.0.1:{port}/{token}"
    led["NODE_OPTIONS"] = f'--require "{NODE_PRELOAD}" {environment.get("NODE_OPTIONS", "")}'.strip()
    for name, value in environment.items():
        if not is_known and _BASE_URL.fullmatch(name) and value.startswith(("http://", "https://")):
            led[name] = f"{base}/{value.replace('://', '/', 1)}"
    return led
