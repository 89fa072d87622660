import contextlib
import json
import re
import sqlite3
from urllib.parse import parse_qs, quote, urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runopsy_adapter.wire.bodies import documents
from runopsy_replay.bundles import archive
from runopsy_replay.bundles.pseudonyms import Pseudonyms
from runopsy_replay.privacy.personal import passes_luhn
from tests.bundles.samples import make
from tests.bundles.shop import PLANTED, members

KEY = b"key"
NAME, EMAIL, CARD, TOKEN = PLANTED.values()


def pseudonymise(bundle, key, keep=(), **options):
    return Pseudonyms(bundle, key, **options).apply(keep)


def shape(text):
    return [(c.isupper(), c.isdigit(), len(c.encode())) if c.isalnum() else c for c in text]


def everything(bundle):
    return b"\n".join(members(archive.to_bytes(bundle)).values()).decode(errors="replace").lower()


def result_of(bundle):
    return bundle.run.calls[0]["r"]


def test_request_rows_and_mocks_still_join_and_keep_their_shape():
    raw = make({"owner": dict(PLANTED)}, kwargs={"path": f"/users/{quote(EMAIL)}"}, rows=[{"id": 7, **PLANTED}])
    bundle = pseudonymise(raw, KEY)
    [row] = bundle.tables[0]["rows"]
    assert row == {"id": 7, **result_of(bundle)["owner"]}
    assert bundle.run.entry["kwargs"]["path"] == f"/users/{quote(row['email'])}"
    for field, value in PLANTED.items():
        assert row[field] != value and shape(row[field]) == shape(value)
    assert passes_luhn(row["card_number"]) and row["email"].endswith(".example")
    assert pseudonymise(raw, KEY) == bundle != pseudonymise(raw, b"another key")


@pytest.mark.parametrize(
    ("planted", "hidden"),
    [
        (f"write to {EMAIL.upper()}.", ["quintanilla", "hollowmere"]),
        ("paid with 4539 5787 6362 1486 or 4539-5787-6362-1486", ["5787", "6362"]),
        ({"n": int(CARD)}, [CARD]),
        ("Hello, my name is Marisol Quintanilla", ["marisol", "quintanilla"]),
        ("Dear Marisol Quintanilla,\nyour order", ["marisol", "quintanilla"]),
        ({"firstName": "Marisol", "note": "ask\nMarisol, MARISOL"}, ["marisol"]),
        ({"customer": NAME, "slug": "marisol_quintanilla"}, ["marisol", "quintanilla"]),
        (json.dumps({"args": json.dumps({"full_name": "Íñigo Müller"})}), ["igo", "ller"]),
        ({"name": "张伟明", "email": "a@b.example", "text": "你好张伟明先生"}, ["张伟明"]),
        ({EMAIL: 1}, ["quintanilla"]),
        (f"https://x.example/?{urlencode({'last_name': 'Quintanilla', 'to': EMAIL})}", ["quintanilla"]),
        ({"phone": "+44 7700 900123", "sms": "447700900123"}, ["900123"]),
        ({"address": {"street": "12 Larkspur Row", "zip": "94107"}}, ["larkspur", "94107"]),
        ({"date_of_birth": "1984-03-09", "ip": "203.0.113.77"}, ["1984-03-09", "203.0.113.77"]),
        ({"session": "a81f6c0d93be47aa", "log": f"used {TOKEN}"}, ["a81f6c0d93be47aa", TOKEN[4:]]),
        ({"scan": "\\x" + f"\0{EMAIL}".encode().hex()}, [b"quintanilla".hex()]),
        ('--b\r\nContent-Disposition: form-data; name="surname"\r\n\r\nQuintanilla\r\n--b--', ["quintanilla"]),
        ((EMAIL.encode(), {EMAIL}, ValueError(EMAIL)), ["quintanilla"]),
    ],
)
def test_personal_data_is_found_in_every_spelling(planted, hidden):
    text = everything(pseudonymise(make(planted), KEY))
    assert [word for word in hidden if word.lower() in text] == []


def test_a_search_for_a_name_in_lower_case_still_finds_its_row():
    raw = make(kwargs={"query": "q=quintanilla"}, rows=[PLANTED])
    raw.run.calls[0] |= {"k": "sql", "args": {"sql": "select 1 where name like ?", "params": ["%quintanilla%"]}}
    bundle = pseudonymise(raw, KEY)
    assert "quintanilla" not in everything(bundle)
    assert bundle.run.entry["kwargs"]["query"] == f"q={bundle.tables[0]['rows'][0]['name'].split()[1].lower()}"


def test_what_is_not_personal_stays():
    result = {"name": "lookup_order", "status": "lost", "cents": 123456, "max_tokens": 50000, "token": "the"}
    result |= {"when": "2024-05-01T10:00:00", "text": "Mark the order as lost", "id": 1700000000000000000}
    assert result_of(pseudonymise(make(result), KEY)) == result


def test_a_name_is_found_across_the_events_of_a_stream():
    events = "".join(f"data: {json.dumps({'delta': piece})}\n\n" for piece in ("Hi Mari", "sol Quin", "tanilla!"))
    bundle = pseudonymise(make({"status": 200, "text": events}, rows=[PLANTED]), KEY)
    said = "".join(event["delta"] for event in documents(result_of(bundle)))
    assert said == f"Hi {bundle.tables[0]['rows'][0]['name']}!"


def test_files_are_pseudonymised_and_those_that_cannot_be_read_are_left_out():
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE users (name UNIQUE, email)")
        database.executemany("INSERT INTO users VALUES (?, ?)", [(NAME, EMAIL), ("Deleted Person", None)])
        database.execute("DELETE FROM users WHERE email IS NULL")
        files = {"app.db": database.serialize(), "scan.png": b"\x89PNG\0" + NAME.encode(), f"{EMAIL}.txt": b""}
        files["people.csv"] = f"\ufeffFull Name;Mail\r\nTobiah Wrenfield;{EMAIL}\r\n".encode()
        bundle = pseudonymise(make(EMAIL, files=files), KEY)
        assert not re.search("marisol|quintanilla|wrenfield|deleted person", everything(bundle))
        assert "scan.png" in bundle.manifest["unhooked"][0]
        database.commit()
        database.deserialize(bundle.files[bundle.run.checkpoints[0]["files"]["app.db"][2]])
        assert database.execute("SELECT email FROM users").fetchall() == [(result_of(bundle),)]
    assert b"\x89PNG" in b"".join(pseudonymise(make(files=files), KEY, keep=["*.png"]).files.values())


def test_the_user_adds_fields_and_values_and_keeps_others():
    raw = make({"diagnosis": "gout", "note": "saw Oduya about gout", "email": EMAIL})
    result = result_of(Pseudonyms(raw, KEY, fields=["Diagnosis"], values=["Oduya"]).apply(keep=["email"]))
    assert result["email"] == EMAIL and result["note"].endswith(result["diagnosis"])
    assert not re.search("gout|Oduya", json.dumps(result))


def test_distinct_values_stay_distinct():
    rows = [{"email": f"{number}@a.io", "phone": f"555{number:04}"} for number in range(3000)]
    new = pseudonymise(make(rows=rows), KEY).tables[0]["rows"]
    assert len({row["email"] for row in new}) == len({row["phone"] for row in new}) == len(rows)


@given(st.lists(st.text("abcdefgzéñüжд", min_size=2, max_size=9).map(str.capitalize), min_size=1, max_size=3))
def test_any_name_keeps_its_shape_and_is_the_same_in_json_and_urls(words):
    name = " ".join(words)
    raw = {"full_name": name, "json": json.dumps([f"\n{name}"]), "url": urlencode({"q": name})}
    new = result_of(pseudonymise(make(raw), KEY))
    assert new["full_name"] != name and shape(new["full_name"]) == shape(name)
    assert json.loads(new["json"])[0].strip() == parse_qs(new["url"])["q"][0] == new["full_name"]
