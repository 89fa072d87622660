"""The attributes of an object that say nothing of what its call asks for, and would differ in every replay."""

import functools
import io
import re
import time
import types
from typing import Any

from runopsy_adapter.objects.content import is_users_type
from runopsy_core.secrets.redaction import is_secret_field

_TALLY = re.compile(
    r"(?:.*_)?(?:calls|attempts|retries|hits|misses|counter|stats|metrics|elapsed|latency|tokens_used"
    r"|(?:call|request|step|turn|retry|attempt|error|token|use|usage|invocation)s?_(?:count|made))"
)
_OWN_LIFE = re.compile(
    r"_*(?:(?:session|run|trace|request|correlation|instance)_id|pid|(?:created|started)(?:_at)?|start_time|t0)"
)
_MOMENT = re.compile(r"start|beg[aiu]n|time|since|last|clock|deadline|expir|_at$")
_TOKEN = re.compile(r"_*(?:csrf_)?(?:token|jwt|bearer)")
_SHORTEST_TOKEN = 8
_IMPORTED = time.monotonic()


@functools.lru_cache(4096)
def _said_by(name: str) -> tuple[bool, bool, bool]:
    return bool(_OWN_LIFE.fullmatch(name)), bool(_TALLY.fullmatch(name)), bool(_MOMENT.search(name))


def is_bookkeeping(name: str, value: Any) -> bool:
    """On `self`: a tally, the object's own id or age, or a reading of the monotonic clock."""
    is_own_life, is_tally, is_moment = _said_by(name)
    if is_own_life:
        return True
    if is_tally:
        numbers = list(value.values()) if isinstance(value, dict) else [value]
        return all(type(number) in (int, float) for number in numbers)
    if type(value) not in (int, float) or not is_moment:
        return False
    seconds = value / 1e9 if type(value) is int else value
    return round(seconds, 4) != seconds and seconds > 1 and _IMPORTED - 60 <= seconds <= time.monotonic() + 3600


def is_credential(name: str, value: Any) -> bool:
    """A short `token` is as likely a word or a currency."""
    if not _TOKEN.fullmatch(name):
        return is_secret_field(name)
    return value is None or (isinstance(value, str) and not 0 < len(value) < _SHORTEST_TOKEN)


def is_log_file(value: Any) -> bool:
    return isinstance(value, io.TextIOWrapper) and (value.closed or not value.readable())


def inherited_internals(cls: type) -> frozenset[str]:
    """The private attributes that a library's base class sets up, such as a thread's id."""
    initialisers = (vars(base).get("__init__") for base in cls.__mro__ if not is_users_type(base))
    codes = (function.__code__ for function in initialisers if isinstance(function, types.FunctionType))
    return frozenset(name for code in codes for name in code.co_names if name.startswith("_"))
