"""What an object holds is seen, whatever its type. What only serves to make the call is not."""

import argparse
import array
import asyncio
import contextvars
import functools
import io
import queue
import re
import ssl
import threading
import time
import uuid

import httpx
import pytest
import requests

from runopsy_adapter.calls import Handler
from runopsy_adapter.objects.implicit_arguments import ImplicitArguments
from runopsy_core.run.implicit import UNKNOWN, differing_paths
from runopsy_core.secrets.redaction import Redactor


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Worker(threading.Thread):
    def __init__(self, number):
        super().__init__()
        self._number = number


DATA = {
    "pattern": lambda n: re.compile(str(n)),
    "buffer": lambda n: io.BytesIO(bytes(n)),
    "array": lambda n: array.array("i", [n]),
    "options": lambda n: argparse.Namespace(cents=n),
    "callback": lambda n: lambda: n,
    "partial": lambda n: functools.partial(print, n),
    "orders": lambda n: [Box(cents=n)],
    "view": lambda n: {n: 1}.keys(),
    "worker": Worker,
    "token": lambda n: f"ETH{n}",
    "card_token": lambda n: f"card-number-{n}",
    "database": lambda n: f"postgresql://shop:{uuid.uuid4().hex}@host/db{n}",
    "amount": lambda n: NOW + n / 3,
}
MEANS = {
    "lock": asyncio.Lock,
    "queue": queue.Queue,
    "session": requests.Session,
    "client": lambda: httpx.Client(verify=False),
    "tls": lambda: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    "variable": lambda: contextvars.ContextVar("user"),
    "session_id": uuid.uuid4,
    "last_call": time.monotonic_ns,
    "request_count": time.monotonic_ns,
    "folder": lambda: f"/tmp/tmp{uuid.uuid4().hex[:8]}/out",
    "token": lambda: uuid.uuid4().hex,
}
NOW = time.monotonic() - 1


def are_alike(name, one, other):
    handler = Handler()
    handler.redactor = Redactor()
    boxes = (Box(**{name: value}) for value in (one, other))
    then, now = (ImplicitArguments(handler, "key", {"self": box}).record["parts"] for box in boxes)
    assert not any(part.startswith(UNKNOWN) for part in then.values())
    return not list(differing_paths(then, now))


@pytest.mark.parametrize("name", DATA)
def test_data_counts(name):
    assert are_alike(name, DATA[name](1), DATA[name](1))
    assert not are_alike(name, DATA[name](1), DATA[name](2))


@pytest.mark.parametrize("name", MEANS)
def test_the_means_of_a_call_do_not_count(name):
    assert are_alike(name, MEANS[name](), MEANS[name]())
