"""What is worked out from the turn before, or the scan before, equals what is worked out afresh."""

import io
import json
import os
import shutil
import threading
import time
import weakref

import orjson
from hypothesis import given, settings
from hypothesis import strategies as st

from runopsy_adapter.calls import Handler
from runopsy_adapter.objects.implicit_arguments import ImplicitArguments, KnownParts
from runopsy_adapter.wire.bodies import parse_json
from runopsy_adapter.wire.request_cache import RequestCache
from runopsy_core.files.snapshots import Scanner, advance
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.secrets.screen import Screen, any_of
from runopsy_core.store.vault import Vault, VaultWriter
from runopsy_replay.forks.protocol import Packer, Unpacker
from runopsy_replay.routing.matching import Sameness

odd = st.sampled_from([1, 1.0, True, [], "]", '"],"tools":[', "é\x1b", {"$rr": 1}, {"messages": [1]}])
messages = st.builds(lambda number, extra: {"content": f"{number} " * 300, "extra": extra}, st.integers(0, 99), odd)
turns = st.lists(
    st.tuples(st.integers(0, 1), st.integers(0, 7), st.lists(messages, max_size=40), odd), min_size=2, max_size=8
)
"""Which of two conversations goes on, how many messages it drops from its end, its new ones, and another field."""


def requests(script):
    histories = [[], []]
    for which, dropped, new, other in script:
        history = histories[which] = histories[which][: len(histories[which]) - dropped] + new
        yield {"model": which, "messages": history, "tools": [other]}


@given(turns, st.sampled_from([orjson.dumps, orjson.dumps, lambda value: json.dumps(value).encode()]))
def test_a_growing_request_parses_as_a_new_one(script, dumps):
    conversations = RequestCache()
    for body in map(dumps, requests(script)):
        assert orjson.dumps(conversations.parse(body)) == orjson.dumps(parse_json(body))


@given(turns)
def test_only_what_is_new_crosses_the_line(script):
    trees = list(map(orjson.dumps, requests(script)))
    packer = Packer()
    line = io.BytesIO(b"".join(packer.pack(number, tree) for number, tree in enumerate(trees)))
    unpacker = Unpacker(line.read)
    assert [unpacker.next() for _ in trees] == list(enumerate(trees))
    long = bytes(range(256)) * 1000
    assert (len(packer.pack(0, long + b"]")) > 256_000, len(packer.pack(0, long + b",1]")) < 2000) == (True, True)


def test_a_difference_in_an_old_message_is_still_seen():
    recorded, live = ([{"n": number} for number in range(9)] for _ in range(2))
    sameness = Sameness()
    assert sameness.holds({"messages": recorded[:8]}, {"messages": live[:8]})
    assert not sameness.holds({"messages": recorded}, {"messages": [live[0], {"n": True}, *live[2:]]})
    assert not sameness.holds({"messages": recorded, "seed": 1}, {"messages": live, "seed": 2})
    assert sameness.holds({"messages": recorded}, {"messages": live})


def test_the_standard_librarys_spelling_is_parsed_by_its_new_part_too():
    conversations, history = RequestCache(), [{"content": f"é{number} " * 500} for number in range(30)]
    first, second, third = (json.dumps({"m": 1, "messages": history[:n], "s": 2}).encode() for n in (20, 22, 24))
    oldest = conversations.parse(first)["messages"][0]
    assert oldest is conversations.parse(second)["messages"][0] is conversations.parse(third)["messages"][0]


def test_only_the_new_messages_are_parsed_and_a_broken_end_is_not_json():
    conversations, history = RequestCache(), [{"content": f"{number} " * 500} for number in range(30)]
    first, second = (orjson.dumps({"messages": history[:count], "model": "m"}) for count in (20, 22))
    assert conversations.parse(first)["messages"][0] is conversations.parse(second)["messages"][0]
    assert conversations.parse(second[:-1]) is None
    assert conversations.parse(orjson.dumps({"messages": history[:18]})[:-2] + b",]}") is None


@given(turns)
def test_a_growing_list_is_stored_as_a_new_one(tmp_path_factory, script):
    folder = tmp_path_factory.mktemp("vault")
    writer, redactor = VaultWriter(folder / "vault", Redactor()), Redactor()
    for request in requests(script):
        data = orjson.dumps(request).replace(b"$rr", b"tag")
        fresh = VaultWriter(folder / "fresh", redactor)
        stored = writer.put(orjson.loads(data), data)
        assert stored == fresh.put(orjson.loads(data), data)
        assert orjson.dumps(Vault(folder / "vault").get(orjson.loads(stored))) == data
        fresh.close()
    writer.close()


@given(turns)
def test_a_request_that_shares_its_messages_is_stored_as_a_new_one(tmp_path_factory, script):
    folder = tmp_path_factory.mktemp("vault")
    writer, conversations = VaultWriter(folder / "vault", Redactor()), RequestCache()
    for request in requests(script):
        data = orjson.dumps(request).replace(b"$rr", b"tag")
        stored = writer.put_request(conversations.parse(data))
        assert orjson.dumps(Vault(folder / "vault").get(orjson.loads(stored))) == data
    writer.close()


pieces = st.text('ak(_ .\\"9é', max_size=4).map(str.encode)


@given(st.lists(pieces, min_size=1, max_size=6), st.lists(pieces, max_size=6).map(b"".join))
def test_the_screen_finds_what_a_search_for_each_word_finds(words, text):
    expected = any(word in text for word in words)
    assert bool(Screen(words).search(text)) == bool(any_of(words).search(text)) == expected


class Holder:
    pass


CHANGES = [
    *(lambda it, value=value: setattr(it, "count", value) for value in (1, 2, True, 1.0, 0.0, -0.0, "1", None)),
    lambda it: setattr(it, "count", int("1000") + len(vars(it))),
    lambda it: vars(it).pop("count", None),
    lambda it: setattr(it, "inner", Holder()),
    lambda it: setattr(it.inner, "name", "a"),
    lambda it: setattr(it.inner, "outer", it),
    lambda it: setattr(it, "client", threading.Lock()),
    lambda it: setattr(it, "client", [1]),
    lambda it: it.client.append(2) if isinstance(it.client, list) else None,
    lambda it: it.table.update(tea=len(it.table)),
    lambda it: it.table.update({"not a label": 1}),
    lambda it: it.table.clear(),
    lambda it: setattr(it, "stats", it.table),
]


@given(st.lists(st.sampled_from([*CHANGES, "learn"]), max_size=8))
def test_each_reading_of_an_object_equals_a_first_reading(changes):
    handler, known, holder = Handler(), KnownParts(), Holder()
    handler.redactor = Redactor()
    holder.inner, holder.client, holder.table, holder.note = Holder(), None, {}, "the word is swordfish99"
    for change in changes:
        before = ImplicitArguments(handler, "key", {"self": holder}, known)
        afresh = ImplicitArguments(handler, "key", {"self": holder})
        assert list(before.record["parts"].items()) == list(afresh.record["parts"].items())
        if change == "learn":
            handler.redactor.learn("swordfish99")
        else:
            change(holder)
        assert before.altered() == afresh.altered()


def test_what_is_remembered_of_an_object_does_not_keep_it_alive():
    handler, known, holder = Handler(), KnownParts(), Holder()
    handler.redactor, holder.inner = Redactor(), Holder()
    alive = weakref.WeakSet([holder, holder.inner])
    assert "self/Holder.inner" in ImplicitArguments(handler, "key", {"self": holder}, known).record["parts"]
    del holder
    assert not alive


def rewrite_keeping_time(path):
    before = path.stat()
    path.write_bytes(path.read_bytes()[::-1])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


EDITS = {
    "nothing": lambda path: None,
    "rewrite": rewrite_keeping_time,
    "chmod": lambda path: path.chmod(0o755),
    "remove": lambda path: path.unlink(),
    "rename": lambda path: path.rename(path.with_name("moved")),
    "link": lambda path: (path.unlink(), path.symlink_to("elsewhere")),
    "folder": lambda path: (path.unlink(), path.mkdir(), (path / "inner").write_text("x")),
    "ignore": lambda path: path.with_name(".gitignore").write_text("b\n"),
    "remove folder": lambda path: shutil.rmtree(path.parent) if path.parent.name == "sub" else None,
}


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(list(EDITS)), st.sampled_from(["a", "b", "sub/a", "sub/b"])), max_size=6))
def test_each_scan_equals_a_first_scan(tmp_path_factory, edits):
    def scanner():
        return Scanner(root, None, Redactor(), skip=root / "store")

    def captured(manifest):
        return {path: entry[0] if entry[0] == "u" else entry for path, entry in manifest.items()}

    root = tmp_path_factory.mktemp("tree")
    (root / "sub").mkdir()
    for name in ("a", "b", "sub/a", "sub/b"):
        (root / name).write_text(f"text of {name}")
        os.utime(root / name, (1, 1))
    lasting, followed = scanner(), {}
    for edit, name in [("nothing", "a")] * 2 + edits:
        time.sleep(0.012 * (edit == "rewrite"))  # A tick of the file system's clock.
        if (root / name).is_file():
            EDITS[edit](root / name)
        advance(followed, lasting.scan())
        assert captured(followed) == captured(lasting.manifest) == captured(scanner().scan())
