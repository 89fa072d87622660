import collections
import dataclasses
import enum
import pathlib
import subprocess
import threading

import orjson
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.vault import Vault, VaultWriter
from runopsy_core.values.decoding import decode
from runopsy_core.values.encoding import encode
from runopsy_core.values.trees import plain, tag_of


class Colour(enum.Enum):
    RED = 1


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: object


class Form(pydantic.BaseModel):
    content: object
    note: str = "none"


Pair = collections.namedtuple("Pair", "left right")

keys = st.one_of(st.text(), st.just("$rr"), st.integers(), st.binary(), st.dates(), st.just(Colour.RED))
leaves = st.one_of(
    keys,
    st.none(),
    st.booleans(),
    st.floats(),
    st.text(st.characters(), min_size=3),
    st.datetimes(timezones=st.none() | st.timezones()),
    st.times(),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
    st.just(pathlib.Path("a/b")),
    st.sets(st.integers(0, 7)),
    st.just("a long line\n" * 900),
)
values = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=30),
        st.tuples(inner, inner),
        st.dictionaries(keys, inner),
        st.dictionaries(st.text(), inner).map(collections.OrderedDict),
        st.builds(Box, inner),
        st.builds(Form, content=inner),
        st.builds(Pair, inner, inner),
    ),
)


@given(value=values)
def test_values_round_trip_through_the_vault(tmp_path_factory, value):
    path = tmp_path_factory.mktemp("vault") / "vault"
    writer, tree = VaultWriter(path, Redactor()), encode(value)
    stored = orjson.loads(writer.put(tree, orjson.dumps(tree)))
    writer.close()
    restored = decode(Vault(path).get(stored))
    assert (type(restored), encode(restored)) == (type(value), tree)
    assert restored == value or "nan" in repr(value)
    orjson.dumps(plain(tree))


def failed_validation():
    try:
        Form()
    except pydantic.ValidationError as error:
        return error


@pytest.mark.parametrize(
    "error",
    [
        KeyError("a"),
        FileNotFoundError(2, "No such file", "x"),
        subprocess.CalledProcessError(3, ["ls"]),
        failed_validation(),
    ],
)
def test_exceptions_keep_their_type_and_message(error):
    restored = decode(encode(error))
    assert (type(restored).__name__, str(restored)) == (type(error).__name__, str(error))
    assert isinstance(restored, ValueError if isinstance(error, pydantic.ValidationError) else type(error))


def test_what_cannot_be_kept_is_opaque():
    circle = []
    circle += [circle, circle]
    assert [tag_of(encode(value)) for value in (circle, threading.Lock())] == ["opaque", "opaque"]


def test_a_tree_cannot_name_an_arbitrary_callable():
    from runopsy_core.errors import CannotRestore

    for kind in ("text", "object", "enum", "subclass"):
        with pytest.raises(CannotRestore):
            decode({"$rr": kind, "type": "subprocess:Popen", "v": "true"})
