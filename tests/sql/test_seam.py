import sys

import pytest

SCHEMA = """
create table orders (id SERIAL primary key, status text, cents integer);
create table refunds (id SERIAL primary key, order_id integer references orders, cents integer);
insert into orders (status, cents) values ('lost', 499), ('sent', 100);
"""
CONNECT = """
import sqlite3
if "://" in os.environ["DATABASE"]:
    import psycopg
    db, mark = psycopg.connect(os.environ["DATABASE"]), "%s"
else:
    db, mark = sqlite3.connect(os.environ["DATABASE"]), "?"
"""
REFUND = (
    CONNECT
    + """
@rr.agent
def main():
    (cents,) = db.execute(f"select cents from orders where id = {mark}", [1]).fetchone()
    if cents:
        made = db.execute(f"insert into refunds (order_id, cents) values (1, {mark}) returning id", [cents]).fetchall()
        db.execute("select count(*) from refunds").fetchall()
        db.rollback() if cents == 13 else db.commit()
    return [cents, db.execute("select count(*) from refunds").fetchone()[0]]
"""
)
postgres_only = pytest.mark.parametrize("database", ["postgres"], indirect=True)
sqlite_only = pytest.mark.parametrize("database", ["sqlite"], indirect=True)


def test_statements_are_steps_and_a_replay_needs_no_database(project, database):
    database.script(SCHEMA)
    run = project.record(REFUND)
    assert [(step.kind, step.name, step.declared) for step in run.steps[:2]] == [
        ("sql", "SELECT orders", "read"),
        ("sql", "INSERT refunds", "external"),
    ]
    assert (run.steps[0].args["params"], run.steps[0].result["rows"], run.gaps) == ([1], [{"cents": 499}], [])
    database.remove()
    assert project.json("verify", "last")["status"] == "ok"


def test_a_fork_reads_live_and_writes_only_when_allowed(project, database, isolation):
    database.script(SCHEMA)
    run = project.record(REFUND).id
    database.script("insert into refunds (order_id, cents) values (2, 1)")

    def fork(cents, *words, code=0):
        return project.fork(
            "--at", 1, "--result", f'[{{"cents": {cents}}}]', "--isolation", isolation, *words, run=run, code=code
        )

    assert fork(499).output == [499, 1]
    same = fork(499, "--allow", "INSERT refunds", "--live", "SELECT *")
    assert ([step.source for step in same.steps], same.output) == (["changed", "reused", "live", "live"], [499, 2])
    assert [hold["name"] for hold in fork(7, code=3).held] == ["INSERT refunds"]
    assert fork(13, "--allow", "INSERT refunds").output == [13, 2]
    assert fork(7, "--allow", "INSERT refunds").output == [7, 3]
    assert database.rows("select cents from refunds order by id") == [(499,), (1,), (7,)]


@postgres_only
def test_a_select_that_writes_is_held(project, database):
    database.script(SCHEMA + "create function wipe() returns int language sql as 'delete from orders; select 1'")
    project.record(
        CONNECT
        + """
@rr.tool(effect="read")
def choose(): return "1"

@rr.agent
def main():
    db.execute(f"select {choose()}")
    db.commit()
"""
    )
    assert "may write" in project.fork("--at", 1, "--result", '"wipe()"', code=3).held[0]["reason"]
    assert database.rows("select count(*) from orders") == [(2,)]


def same_with_and_without(project, source):
    """The program prints the same unrecorded, recorded, and replayed."""
    project.agent(source.replace("@rr.agent", ""), "print(repr(main()))")
    plain = project.run(sys.executable, "agent.py").stdout
    project.agent(source, "print(repr(main()))")
    assert project.run(sys.executable, "agent.py").stdout == plain
    return project.load()


@sqlite_only
def test_sqlite_behaves_as_without_the_seam(project, database):
    run = same_with_and_without(
        project,
        """
import sqlite3, datetime
db = sqlite3.connect(os.environ["DATABASE"], detect_types=sqlite3.PARSE_DECLTYPES)

@rr.agent
def main():
    db.create_function("picky", 1, lambda x: 1 // (3 - x))
    db.executescript("drop table if exists t; create table t (id integer primary key, day date, data blob)")
    seen = [type(db) is sqlite3.Connection, type(db.cursor()) is sqlite3.Cursor]
    cursor = db.executemany("insert into t values (?, ?, ?)", ([i, datetime.date(2020, 1, i), b"\\xff"] for i in (1, 2, 3, 4)))
    seen += [cursor.rowcount, db.in_transaction, db.execute("insert into t (data) values (:d)", {"d": 1.5}).lastrowid]
    with db:
        cursor.execute("select *, id from t")
    cursor.row_factory = sqlite3.Row
    seen += [db.in_transaction, cursor.description, cursor.rowcount, dict(cursor.fetchone()), next(cursor)["ID"]]
    seen += [len(cursor.fetchmany(2)), [tuple(row) for row in cursor], cursor.fetchall(), cursor.fetchone()]
    for attempt in ("insert into t (id) values (1)", "select nothing", "select picky(id) from t"):
        try:
            list(db.execute(attempt))
        except sqlite3.Error as error:
            seen.append([type(error).__name__, str(error), error.sqlite_errorname])
    cursor.execute("select id from t").close()
    try:
        cursor.fetchone()
    except sqlite3.ProgrammingError as error:
        seen.append(str(error))
    return seen
""",
    )
    assert [step.status for step in run.steps].count("error") == 3
    database.remove()
    assert project.json("verify", "last")["status"] == "ok"


@postgres_only
def test_psycopg_behaves_as_without_the_seam(project, database):
    run = same_with_and_without(
        project,
        """
import asyncio, datetime, decimal, uuid, psycopg
from psycopg.rows import dict_row
from psycopg.types.json import Jsonb
VALUES = [2**40, 1.5, decimal.Decimal("1.10"), "é'", None, True, b"\\xff", [1, 2], uuid.UUID(int=5), Jsonb({"a": [1]}),
          datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC), datetime.timedelta(3)]

async def concurrently():
    async def one(number):
        async with await psycopg.AsyncConnection.connect(os.environ["DATABASE"]) as db:
            return await (await db.execute("select %s + 1", [number])).fetchone()
    return await asyncio.gather(*map(one, range(3)))

@rr.agent
def main():
    with psycopg.connect(os.environ["DATABASE"], options="-c TimeZone=Asia/Tokyo") as db:
        seen = [type(db) is psycopg.Connection, db.info.transaction_status.name]
        for binary in (False, True):
            seen.append(repr(db.execute("select " + ", ".join(["%s"] * len(VALUES)), VALUES, binary=binary).fetchall()))
        cursor = db.cursor(row_factory=dict_row)
        cursor.execute("drop table if exists t; create table t (id int primary key); select 1 as a")
        seen += [cursor.statusmessage, cursor.nextset(), cursor.nextset(), cursor.fetchall()]
        cursor.executemany("insert into t values (%s)", [[i] for i in range(8)])
        seen += [cursor.rowcount, db.info.transaction_status.name]
        try:
            with db.transaction():
                cursor.executemany("insert into t values (%s)", [[9], [1]])
        except psycopg.errors.UniqueViolation as error:
            seen.append([error.diag.constraint_name, str(error)])
        with db.pipeline():
            first, second = db.execute("select max(id) from t"), db.execute("select min(id) from t")
        seen += [first.fetchone(), second.fetchone(), first.description[0].name]
        seen.append(psycopg.ClientCursor(db).execute("select %s", ["x"]).fetchone())
    return [*seen, asyncio.run(concurrently())]
""",
    )
    assert not run.gaps
    assert run.steps[0].args["params"][-3:-1] == ["2020-01-02", "2020-01-02 00:00:00+00:00"]
    database.remove()
    assert project.json("verify", "last")["status"] == "ok"


def test_sqlalchemy_whose_pool_connected_before_the_run(project, database):
    database.script(SCHEMA)
    run = project.record(
        """
        from sqlalchemy import create_engine, orm, select
        address = os.environ["DATABASE"]
        engine = create_engine(address.replace("://", "+psycopg://") if "://" in address else f"sqlite:///{address}", pool_pre_ping=True)

        class Base(orm.DeclarativeBase): ...
        class Order(Base):
            __tablename__ = "orders"
            id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
            status: orm.Mapped[str]

        @rr.agent
        def main():
            with orm.Session(engine) as session:
                session.scalars(select(Order).where(Order.status == "lost")).one().status = "found"
                session.add(new := Order(status="new"))
                session.commit()
                return new.id
        """,
        "engine.connect().close(); main()",
    )
    assert ([step.name for step in run.steps], run.output) == (
        ["SELECT orders", "UPDATE orders", "INSERT orders", "SELECT orders"],
        3,
    )
    database.remove()
    assert project.json("verify", "last")["status"] == "ok"


def test_a_file_in_the_workspace_is_changed_only_in_the_copy(project, isolation):
    run = project.record("""
        import sqlite3

        @rr.tool(effect="read")
        def word(): return "original"

        @rr.agent(workspace=".")
        def main():
            db, private = sqlite3.connect("notes.db"), sqlite3.connect(":memory:")
            for each in (db, private):
                each.execute("create table notes (text)")
                each.execute("insert into notes values ('first')")
            text = word()
            for each in (db, private):
                each.execute("insert into notes values (?)", [text])
                each.commit()
            return [text for each in (db, private) for (text,) in each.execute("select * from notes")]
    """)
    before = project.files()
    fork = project.fork("--at", 5, "--result", '"fork"', "--isolation", isolation, run=run.id)
    assert (fork.output, fork.steps[5].source) == (["first", "fork"] * 2, "confined")
    assert project.files() == before


def test_a_librarys_own_statements_are_no_steps(project):
    project.write(
        "site-packages/keeper.py", "import os\ndef save(db): db.execute('create table t%s (x)' % os.urandom(4).hex())"
    )
    run = project.record("""
        import sqlite3
        sys.path.append("site-packages")
        import keeper

        @rr.agent(workspace=".")
        def main(): keeper.save(sqlite3.connect("state.db"))
    """)
    assert (run.steps, run.gaps) == ([], [])
