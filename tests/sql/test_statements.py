import pytest
from hypothesis import given
from hypothesis import strategies as st

from runopsy_adapter.seams.sql.results import as_result
from runopsy_adapter.seams.sql.statements import classify_statement


@pytest.mark.parametrize(
    ("sql", "name", "effect"),
    [
        ("select * from Orders where note = 'delete from x'", "SELECT orders", "read"),
        ('/* update */ SELECT extract(year FROM day), "delete" FROM shop."Sales" -- drop', "SELECT Sales", "read"),
        ("(select replace(a, 'x', 'y') from t) union select (replace(b, 1, 2)) from u", "SELECT u", "read"),
        ("explain delete from t", "EXPLAIN", "read"),
        ("show timezone", "SHOW", "read"),
        ("select $$; drop table t$$", "SELECT", "read"),
        ("insert into orders values ($1) on conflict do nothing", "INSERT orders", "external"),
        ("UPDATE ONLY t SET a = 1", "UPDATE t", "external"),
        ("create table if not exists t (a int)", "CREATE t", "external"),
        ("select * into copy from t", "SELECT copy", "external"),
        ("select pg_catalog.nextval('s')", "SELECT", "external"),
        ("select \"pg_notify\"('a', 'b')", "SELECT", "external"),
        ("with new as (select 1) insert into t select * from new", "INSERT t", "external"),
        ("with gone as (delete from t returning *) select * from gone", "DELETE t", "destructive"),
        ("explain (analyze) delete from t", "DELETE t", "destructive"),
        ("select 1; drop table t", "DROP t", "destructive"),
        ("alter table t drop column a", "ALTER t", "destructive"),
        ("truncate t", "TRUNCATE t", "destructive"),
        ("select * from t for update", "SELECT t", "unknown"),
        ("commit; select f()", "SELECT", "unknown"),
        ("commit prepared 'x'", "COMMIT", "unknown"),
        ("call pay(1)", "CALL pay", "unknown"),
        ("do $$ begin delete from t; end $$", "DO", "unknown"),
        ("select 'unterminated", "SQL", "unknown"),
    ],
)
def test_postgres_statements(sql, name, effect):
    statement = classify_statement(sql, "postgres")
    assert (statement.name, statement.effect, statement.role) == (name, effect, "step")


@pytest.mark.parametrize(
    ("sql", "effect", "role"),
    [
        ("replace into t values (?)", "external", "step"),
        ("select * from [delete] where a = :a and b = ?2", "read", "step"),
        ("pragma main.table_info('t')", "read", "step"),
        ("pragma user_version = 3", "external", "step"),
        ("attach 'x' as y", "unknown", "step"),
        ("PRAGMA foreign_keys=ON", "read", "setting"),
        ("begin immediate", "read", "transaction"),
        ("", "read", "setting"),
    ],
)
def test_sqlite_statements(sql, effect, role):
    statement = classify_statement(sql, "sqlite")
    assert (statement.effect, statement.role) == (effect, role)


WORDS = ["select", "pragma", "explain", "analyze", "with", "from", "(", ")", ".", ";", "t", "'", '"', "set", "--", "\n"]


@given(st.lists(st.sampled_from(WORDS)).map(" ".join), st.sampled_from(["postgres", "sqlite"]))
def test_any_text_is_judged_and_never_hides_a_later_delete(text, dialect):
    assert classify_statement(text, dialect).name
    if not {"'", '"'} & {*text}:
        assert classify_statement(f"{text}\n; delete from t", dialect).effect == "destructive"


def test_a_given_result_takes_the_recorded_columns():
    recorded = {"columns": ["id", "name"], "rows": [], "types": [23, 25], "status": "SELECT 0"}
    expected = {"columns": ["id", "name"], "rows": [{"id": 1, "name": "a"}], "types": [23, 25], "rowcount": 1}
    assert as_result([[1, "a"]], recorded) == as_result([{"id": 1, "name": "a"}], recorded) == expected
    assert as_result({"rowcount": 2}, {"rowcount": 1}) == {"rowcount": 2}
