import contextlib
import sqlite3
import uuid

import psycopg
import pytest

import runopsy_replay as rr
from runopsy_adapter.seams.sql.clock import at_moment
from runopsy_core.secrets.redaction import Redactor
from runopsy_replay.bundles import building
from runopsy_replay.databases import loading
from runopsy_replay.databases.fixtures import collect_fixtures
from runopsy_replay.databases.scratch import Scratch
from tests.sql.databases import new_postgres

SCHEMA = """
create table regions (id integer primary key, name text);
create table users (id integer primary key, region integer references regions, name text, password text unique);
create table orders (id SERIAL primary key, user_id integer references users, status text check (status <> ''), cents integer);
create table notes (user_id integer, text text);
create view big as select * from orders where cents > 250;
create view placed as select u.name from users u join regions r on r.id = u.region where r.name = 'east';
insert into regions values (1, 'north'), (2, 'south'), (3, 'east');
insert into users values (1, 1, 'a', 'first-pw'), (2, 2, 'b', 'second-pw'), (3, 3, 'c', 'third-pw');
insert into orders (user_id, status, cents) values (1, 'new', 100), (1, 'new', 200), (2, 'new', 300), (3, 'old', 50);
insert into notes values (1, 'twice'), (1, 'twice'), (2, 'other');
"""


def fixture_after(here, database, *statements):
    @rr.agent
    def main():
        with contextlib.closing(database.connect()) as connection:
            for sql, *params in statements:
                with contextlib.suppress(sqlite3.IntegrityError, psycopg.IntegrityError):
                    connection.execute(sql if database.dialect == "sqlite" else sql.replace("?", "%s"), params)

    main()
    (fixture,), gaps = collect_fixtures(here.load(), Redactor())
    assert [gap for gap in gaps if "did not see are NULL" not in gap] == []
    return fixture


def rows(fixture):
    return {table["name"].strip('"').removeprefix("public."): table["rows"] for table in fixture["tables"]}


def ids(fixture):
    return {name: sorted(row.get("id", 0) for row in found) for name, found in rows(fixture).items()}


def test_whole_rows_and_their_parents_are_kept(here, database):
    database.script(SCHEMA)
    for sql, *params, expected in [
        ("select sum(cents) from orders where user_id = ?", 1, {"orders": [1, 2], "users": [1], "regions": [1]}),
        ("select cents as c from orders order by c desc limit ?", 1, {"orders": [3], "users": [2], "regions": [2]}),
        ("select * from placed", {"users": [3], "regions": [3]}),
        ("select * from big", {"orders": [3], "users": [2], "regions": [2]}),
        ("select 1 from users u left join notes n on n.user_id = u.id where name = ?", "a", {"users": [1], "regions": [1], "notes": [0, 0]}),
        ("select (select count(*) from notes n where n.user_id = r.id) from regions r where r.id = ?", 2, {"regions": [2], "notes": [0]}),
        ("with r as (select id from regions where id = 3) select * from r", {"regions": [3]}),
        ("insert into regions (id, name) values (?, 'taken')", 2, {"regions": [2]}),
    ]:  # fmt: skip
        assert ids(fixture_after(here, database, (sql, *params))) == expected, sql


def test_rows_are_as_they_were_before_the_run_changed_them(here, database):
    database.script(SCHEMA)
    fixture = fixture_after(
        here,
        database,
        ("select id, status from orders where status = 'new' and cents < ?", 250),
        ("update orders set status = 'paid' where user_id = ?", 1),
        ("insert into orders (user_id, status) values (?, 'made') returning id", 2),
        ("select count(*) from orders where status = 'made'",),
    )
    found = {row["id"]: row["status"] for row in rows(fixture)["orders"]}
    assert (found[1], found[2], 5 in found) == ("new", "new", False)
    assert "-pw" not in str(fixture)

    empty = database.dialect == "postgres" and new_postgres(database._server)
    insert = "insert into orders (user_id, status) values (2, 'made') returning id"
    if empty:
        with Scratch(empty.address) as scratch:
            for _ in range(2):
                with scratch.loaded([fixture]):
                    assert empty.rows(insert) == [(5,)]
        assert empty.rows("select * from pg_tables where schemaname = 'public'") == []
        with (
            Scratch(database.address) as scratch,
            pytest.raises(rr.RunopsyError, match="not empty"),
            scratch.loaded([fixture]),
        ):
            pass
        assert len(database.rows("select * from orders")) == 5
    else:
        with contextlib.closing(sqlite3.connect(":memory:")) as loaded:
            loaded.deserialize(loading.sqlite_image(loading.checked_fixture(fixture)))
            assert loaded.execute(insert).fetchall() == [(5,)]


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_row_that_the_run_made_with_its_own_uuid_is_left_out_and_one_that_stopped_a_delete_is_kept(here, database):
    old, new = uuid.uuid4(), uuid.uuid4()
    database.script(f"""
        create table carts (id uuid primary key); create table items (id integer primary key, cart uuid references carts);
        insert into carts values ('{old}'); insert into items values (1, '{old}');
    """)
    made = ("insert into carts (id) values (?)", new), ("select * from carts",), ("delete from carts where id = ?", old)
    assert ids(fixture_after(here, database, *made)) == {"carts": [str(old)], "items": [1]}


def test_writes_are_worked_back_or_the_rows_are_known_to_be_wrong(here, database):
    database.script(SCHEMA)
    empty = database.dialect == "postgres" and new_postgres(database._server)

    def mismatch(*statements):
        fixture = fixture_after(here, database, *statements)
        with Scratch(empty and empty.address) as scratch:
            return scratch.mismatch([fixture], building.from_run(here.load()).run.calls, 0)

    assert not mismatch(
        ("select cents from orders where user_id = ? and status = 'old'", 3),
        ("update orders set cents = 0 where user_id = ?", 3),
    )
    assert not mismatch(("update orders set cents = cents - ? where user_id = 2 returning cents", 5))
    assert not mismatch(("update orders set status = 'paid' where id = ? and status = 'new'", 1))
    claim = "update orders set status = 'taken' where id = (select id from orders where status = 'paid') returning *"
    assert not mismatch((claim,))
    assert not mismatch(("delete from orders where status = ? returning *", "old"))
    assert not mismatch(("select id, cents from orders where id = 1",), ("delete from orders where id = 1",))
    assert "changed 2 row(s), and here changes 0" in mismatch(("update orders set status = 'x' where status = 'new'",))
    assert "other numbers" in mismatch(("update orders set cents = cents * 2 where id = 2 returning cents",))


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_postgres_types_load_as_they_were(here, database):
    database.script("""
        create schema "Odd"; create type mood as enum ('up', 'down'); create domain code as varchar(5);
        create type pair as (n integer, m mood); create sequence "Odd".ticket start 70;
        create table "Odd"."T t" (p pair default '(1,up)', id uuid primary key default gen_random_uuid(), m mood, c code, tags text[], j jsonb, b bytea,
            n numeric, t timestamptz, twice numeric generated always as (n * 2) stored, s text);
        insert into "Odd"."T t" (m, c, tags, j, b, n, t, s) values ('up', 'x', '{a,"b c"}', '{"k": [1.5]}', '\\xff', 1.10, now(), E'a\\tb\\\\');
    """)
    query = 'select * from "Odd"."T t"'
    empty = new_postgres(database._server)
    with Scratch(empty.address) as scratch, scratch.loaded([fixture_after(here, database, (query,))]):
        assert empty.rows(query) == database.rows(query)
        assert empty.rows("""select nextval('"Odd".ticket')""") == [(70,)]
    assert empty.rows("select 1 from pg_class where relname in ('pair', 'ticket')") == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"fixture_version": 2}, "newer"),
        ({"schema": ["attach 'x' as y"]}, "defines nothing"),
        ({"tables": [{"name": "t; drop table u"}]}, "damaged"),
        ({"tables": [{"name": "absent", "rows": [{"a": 1}]}]}, "do not load"),
    ],
)
def test_a_bad_fixture_is_refused(change, said):
    with pytest.raises(rr.RunopsyError, match=said), Scratch().loaded([{"dialect": "sqlite", "schema": [], **change}]):
        pass


def test_a_scratch_database_reads_the_recorded_clock(database):
    now = "now()" if database.dialect == "postgres" else "datetime('now', '+0 days')"
    sql = at_moment(f"select current_date, {now}, 'now', 'current_date'", database.dialect, 951825600)
    assert [str(value)[:12] for value in database.rows(sql)[0]][::2] == ["2000-02-29", "now"]
    assert str(database.rows(sql)[0][1]).startswith(("2000-02-29", "2000-03-01"))
