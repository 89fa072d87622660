"""What is no statement of its own still counts: the commit, the connection's settings, and a database's functions."""

import pytest

postgres_only = pytest.mark.parametrize("database", ["postgres"], indirect=True)
CHOOSE = """
@rr.tool(effect="read")
def choose():
    return 1
"""


def test_verify_compares_the_commit_the_settings_and_the_database(project, database):
    database.script("create table refunds (cents integer)")
    is_sqlite = database.dialect == "sqlite"
    driver, setting = ("sqlite3", "pragma foreign_keys = 1") if is_sqlite else ("psycopg2", "set lock_timeout = 1")
    source = f"""
import {driver}

@rr.agent(workspace=".")
def main():
    db = {driver}.connect(os.environ["DATABASE"])
    db.cursor().execute("{setting}")
    db.commit()  # So that the driver begins a transaction of its own for the write.
    db.cursor().execute("insert into refunds values (500)")
    db.commit(); pass
"""
    project.record(source)
    edits = [("db.commit(); pass", "db.rollback()", "transaction"), (" = 1", " = 0", "settings")]
    for old, new, field in [*edits, ('"DATABASE"]', '"DATABASE"] + "2"', "server")]:
        project.agent(source.replace(old, new))
        assert project.json("verify", "last", code=1)["divergence"]["field"] == field
    project.agent(source.replace("; pass", "; db.rollback()"))
    assert project.json("verify", "last")["status"] == "ok"


@postgres_only
@pytest.mark.parametrize(
    "body",
    [
        """db = await asyncpg.connect(URL, server_settings={"app.tenant": "a c'me"})""",
        """db = await asyncpg.connect(URL); await db.execute("select set_config('app.tenant', $1, false)", "a c'me")""",
    ],
    ids=["server_settings", "set_config"],
)
def test_a_live_read_sees_the_connection_as_the_program_set_it_up(project, database, body):
    source = f"""
import asyncio, asyncpg
URL = os.environ["DATABASE"]

@rr.agent
async def main():
    {body}
    return await db.fetchval("select current_setting('app.tenant', true) || $1", str(choose()))
"""
    project.record(CHOOSE + source, "asyncio.run(main())")
    assert project.fork("--at", "choose", "--result", "2").output == "a c'me2"


@postgres_only
def test_a_read_that_may_write_or_lacks_its_settings_is_held(project, database):
    database.script(
        f"""create extension dblink;
        create table payouts (cents int);
        create function pay(int) returns text language sql as
            $$ select dblink_exec('{database.address}', format('insert into payouts values (%s)', $1)) $$;
        create function quote(int) returns text language sql stable as $$ select pay($1) $$;
        create function twice(int) returns int language sql immutable as $$ select 2 * $1 $$;
        create view paying as select pay(9);
        create function enter() returns text language sql as $$ select set_config('app.tenant', 'acme', false) $$"""
    )
    source = """
import psycopg
QUERIES = ["select twice(2)", "select 1", "select pay(2)", "select quote(3)", "select * from paying"]

@rr.agent
def main():
    plain, entered = (psycopg.connect(os.environ["DATABASE"]) for _ in range(2))
    entered.execute("select enter()")
    chosen = choose()
    return (entered if chosen < 0 else plain).execute(QUERIES[max(chosen, 0)]).fetchone()[0]
"""
    run = project.record(CHOOSE + source)
    assert project.fork("--at", "choose", "--result", "0", run=run.id).output == 4
    for chosen, named in ((2, "calls pay"), (3, "calls pay"), (4, "calls pay"), (-1, "select enter()")):
        assert named in project.fork("--at", "choose", f"--result={chosen}", run=run.id, code=3).held[0]["reason"]
    assert database.rows("select * from payouts") == []


@postgres_only
def test_a_missing_extra_stops_the_fork_and_is_no_error_of_the_database(project, database, tmp_path):
    source = """
import psycopg2

@rr.agent
def main():
    try:
        psycopg2.connect(os.environ["DATABASE"]).cursor().execute("select %s", [choose()])
    except psycopg2.Error:
        print("fallback")
"""
    project.record(CHOOSE + source)
    (tmp_path / "psycopg.py").write_text("raise ModuleNotFoundError(name='psycopg')")
    project.env["PYTHONPATH"] = str(tmp_path)
    project.plan("--at", "choose", "--result", "2")
    done = project.cli("apply", tmp_path / "plan.json", "--yes", code=None)
    assert done.returncode and "runopsy-replay[postgres]" in done.stdout + done.stderr
    assert "fallback" not in done.stdout + done.stderr


@postgres_only
def test_a_read_is_held_if_a_served_tool_set_up_its_connection(project, database):
    source = """
import psycopg

@rr.agent
def main():
    db = psycopg.connect(os.environ["DATABASE"])

    @rr.tool(effect="read")
    def sign_in():
        db.execute("set app.tenant = 'acme'")

    sign_in()
    return db.execute("select current_setting('app.tenant', true) || %s", [str(choose())]).fetchone()[0]
"""
    assert project.record(CHOOSE + source).output == "acme1"
    assert "sign_in changed a setting" in project.fork("--at", "choose", "--result", "2", code=3).held[0]["reason"]
