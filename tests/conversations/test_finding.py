import json
import shutil
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runopsy_replay as rr
from runopsy_core.secrets.redaction import Redactor

KEY = "sk-proj-Zq81mVb27TnLw93KdXy64HsPf50Gc"


@rr.tool(effect="read")
def lookup_order(order_id):
    return {"status": "lost", "api_key": KEY}


@pytest.fixture
def ask(here, world):
    world.brain = lambda request: "Sorry about that."

    @rr.agent
    def ask(user_id, text, model="gpt-4o-mini", thread=None, history=()):
        rr.tag(user=user_id, thread=thread)
        if "order" in text:
            lookup_order("A-1042")
        messages = [{"role": "system", "content": "Mention the warranty."}, *history, {"role": "user", "content": text}]
        httpx.post(f"{world.url}/v1/chat/completions", json={"model": model, "messages": messages}, verify=False)
        if "crash" in text:
            raise ValueError("no such customer")

    return ask


@pytest.fixture
def three(ask):
    ask("u1", "Where is my order? I want refunds, café")
    ask("u2", "请给我退款", model="home-made")
    with pytest.raises(ValueError, match="customer"):
        ask("u3", "crash OR burn")


def users(**filters):
    return [row.tags["user"] for row in rr.runs(**filters)]


def test_filters_combine(three, here):
    assert users() == ["u3", "u2", "u1"]
    assert users(limit=2) == ["u3", "u2"]
    assert users(status="FAILED") == ["u3"]
    assert users(tool="lookup_order") == users(tag={"user": "u1"}) == users(tag="user_id=u1") == ["u1"]
    assert users(model="gpt-4o-mini", status="ok", since="1h") == ["u1"]
    assert users(since=time.time() + 5) == users(tool="lookup_order", status="failed") == []
    (row,) = here.json("runs", "--tag", "user=u1", "--search", "lost", "--since", "2020-01-01")
    assert (row["tokens"], row["cost"]) == (110, pytest.approx(100 * 0.15e-6 + 10 * 0.6e-6))
    assert rr.runs(model="home-made")[0].cost is None
    assert here.json("show", row["id"])["arguments"]["user_id"] == "u1"


@pytest.mark.parametrize("words", [["--since", "soonish"], ["--status", "fine"], ["--tag", "user"], ["--limit", "-1"]])
def test_a_bad_filter_is_refused(project, words):
    assert words[1] in project.cli("runs", *words, code=2).stderr


def test_search_finds_words_and_is_never_syntax(three):
    assert users(search="REFUND cafe") == users(search="a-1042") == ["u1"]
    assert users(search="退款") == ["u2"]
    assert users(search="such customer") == users(search='"crash OR') == ["u3"]
    assert users(search="refund OR crash") == users(search="ref*") == users(search="warranty") == []

    @settings(max_examples=60)
    @given(st.text("\"'*^:(){}-+%_ \0\\ANDORNEAR\ud800"))
    def never_fails(text):
        assert users(search=f"{text} zebra") == []

    never_fails()


def rewrite(path):
    database = sqlite3.connect(path)
    database.executescript("DELETE FROM labels")
    database.close()


@pytest.mark.parametrize(
    "harm",
    [
        lambda path: shutil.rmtree(path.parent),
        lambda path: path.write_bytes(b"junk" * 5000),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"u1", b"u9")),
        lambda path: (shutil.rmtree(path.parent), path.parent.write_text("a file")),
        rewrite,
    ],
)
def test_harm_to_the_index_changes_no_answer(three, here, harm):
    before = rr.runs(tag="user=u1", search="order")
    harm(here.store.path / "index" / "runs.sqlite")
    assert rr.runs(tag="user=u1", search="order") == before != []


def test_the_index_keeps_no_secret_and_no_removed_run(three, here):
    def index():
        return b"".join(path.read_bytes() for path in here.store.path.glob("index/*")).lower()

    writer = here.store.create_run("agent", Redactor())
    writer.tag({"user": "early"})
    assert users(status="running") == ["early"]
    assert b"early" not in index(), "a run that is open may still be scrubbed"
    writer.end("ok")
    writer.close()
    assert users(search=KEY) == []
    assert b"early" in index() and KEY[8:].lower().encode() not in index()
    here.cli("rm", writer.id)
    assert users() == ["u3", "u2", "u1"] and b"early" not in index()


def test_a_large_store_keeps_its_index_and_its_roll_through_a_removal(here):
    def add(user, kind="agent", **header):
        writer = here.store.create_run(kind, Redactor(), title=f"title{user}", **header)
        writer.tag({"user": user})
        writer.end("ok", output=f"zebra{user}")
        writer.close()
        return writer.id

    ids = [add(f"u{number}") for number in range(210)]
    gone = add("qqgone")
    assert (here.store.resolve("last"), users(search="zebraqqgone")) == (gone, ["qqgone"])
    fork = add("qqfork", "fork", parent=gone)
    add("unlisted", "sample", parent=ids[0])
    assert here.store.resolve("last") == fork
    assert "is a fork of" in here.cli("rm", gone, code=2).stderr
    here.cli("rm", gone, "--with-forks")
    database = here.store.path / "index/runs.sqlite"
    assert b"qqgone" not in database.read_bytes()
    assert b"titleu7" in database.read_bytes()
    assert (here.store.resolve("last"), users(search="zebrau7"), users(search="zebraqqgone")) == (ids[-1], ["u7"], [])
    (here.store.path / "index/roll").write_bytes(b"harmed")
    assert here.store.resolve("last") == ids[-1]


def test_readers_beside_many_writers(ask):
    done = threading.Event()

    def read():
        while not done.wait(0.01):
            ids = [row.id for row in rr.runs()]
            assert len(ids) == len(set(ids))

    with ThreadPoolExecutor(10) as pool:
        readers = [pool.submit(read) for _ in range(2)]
        list(pool.map(lambda n: ask(f"u{n}", f"word{n}"), range(24)))
        done.set()
    assert [reader.exception() for reader in readers] == [None, None]
    assert len(users(status="ok")) == 24 and users(search="word7") == ["u7"]


def test_a_thread_prints_each_thing_once(ask, here):
    ask("u1", "Hello\x1b[2J", thread="t")
    ask("u2", "Someone else", thread="other")
    past = [{"role": "user", "content": "Hello\x1b[2J"}, {"role": "assistant", "content": "Sorry about that."}]
    ask("u1", "Bye", thread="t", history=past)
    text = here.cli("show", "last", "--thread").stdout
    assert [text.count(it) for it in ("user: Hello", "user: Bye", "warranty", "assistant: Sorry")] == [1, 1, 1, 2]
    assert "\x1b" not in text and "Someone" not in text
    said = here.json("show", "last", "--conversation")["messages"]
    assert [(it["role"], it["earlier"]) for it in said][1:] == [
        *(("user", True), ("assistant", True), ("user", False), ("assistant", False))
    ]


def test_record_takes_tags(project):
    project.agent("", "rr.tag(turn=2)")
    project.cli("record", "--tag", "user=a=b", "--", "python", "agent.py")
    assert json.dumps(project.json("runs")[0]["tags"]) == '{"user": "a=b", "turn": "2"}'
