"""A value comes back as it was, or its run has a gap."""

import collections
import datetime
import os
import time
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

import httpx
import orjson
import pydantic
import pytest
import requests

from runopsy_core.run.identity import canonical
from runopsy_core.values.decoding import decode
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import lost_parts

Item = TypeVar("Item")


class Page(pydantic.BaseModel, Generic[Item]):
    items: list[Item]


@dataclass
class Quote:
    cents: int

    def __post_init__(self):
        self.tax = self.cents // 10


class Rows(list):
    __slots__ = ("cursor",)


class Day(datetime.date):
    pass


def again(value):
    return decode(orjson.loads(orjson.dumps(encode(value))))


def test_state_beyond_fields_and_items_comes_back():
    rows = Rows([1])
    rows.cursor = "next"
    zone = datetime.timezone(datetime.timedelta(hours=1), "CET")
    assert again(Quote(50)).tax == 5
    assert again(rows).cursor == "next"
    assert again(collections.deque([1], 3)).maxlen == 3
    assert again(collections.defaultdict(collections.Counter))["new"] == collections.Counter()
    assert again(datetime.datetime(2026, 1, 1, fold=1, tzinfo=zone)).strftime("%Z") == "CET"
    assert again(os.stat(__file__)).st_mtime_ns == os.stat(__file__).st_mtime_ns
    assert again(time.gmtime(0)).tm_zone == time.gmtime(0).tm_zone


def test_that_state_does_not_keep_an_older_run_from_matching():
    as_first_stored = {"$rr": "object", "type": f"{__name__}:Quote", "v": {"cents": 50}}
    assert canonical("tool", encode({"quote": Quote(50)})) == {"quote": as_first_stored}


@pytest.mark.parametrize("parameter", [Quote, dict[str, int | None], Literal["a", 1], Page[int], tuple[int, ...]])
def test_a_generic_model_is_rebuilt_from_its_parameters(parameter):
    tree = encode(Page[parameter](items=[]))
    assert type(decode({**tree, "type": "nowhere:Page[...]"})) is Page[parameter]


@pytest.mark.parametrize("client", [requests, httpx])
def test_an_error_keeps_its_response_and_its_cause(world, client):
    response = client.get(f"{world.url}/orders", headers={"X-Auth": "not-to-be-kept"}, verify=False)
    response.status_code = 404
    with pytest.raises(RuntimeError) as raised:
        try:
            response.raise_for_status()
        except Exception as error:
            raise RuntimeError("no order") from error
    back = again(raised.value).__cause__.response
    assert (back.status_code, back.text, back.headers, back.url) == (404, response.text, response.headers, response.url)
    assert back.request.method == "GET"
    assert b"not-to-be-kept" not in orjson.dumps(encode(raised.value))


def test_what_cannot_come_back_is_named():
    def lookup():
        @dataclass
        class Row:
            pass

        return Row()

    quote, error = Quote(1), ValueError("bad")
    quote.owner = quote.lock = error.socket = object()
    quote.owner = [quote]
    values = [quote, error, collections.defaultdict(lambda: 1), Day(2026, 1, 1), pydantic.SecretStr("x"), lookup()]
    assert [bool(lost_parts(orjson.dumps(encode(value)), "lookup")) for value in values] == [True] * 6
    assert again(quote).tax == 0


def test_a_lost_part_is_a_gap_of_the_run(project):
    source = """
    import collections

    @rr.tool(effect="read")
    def tally():
        return collections.defaultdict(lambda: 1)

    @rr.agent
    def main():
        tally()
    """
    assert [gap.why for gap in project.record(source).gaps] == ["the factory of a defaultdict could not be kept"]
