"""asyncpg, psycopg2, aiosqlite and Redis: recorded, served with the server gone, and gated in a fork."""

import socket
import subprocess
import time

import pytest
import redis

from tests.support import programs
from tests.support.project import stored_bytes

SCHEMA = """
create table orders (id SERIAL primary key, cents integer);
create table refunds (id SERIAL primary key, cents integer);
insert into orders (cents) values (499);
"""
OPENINGS = {
    "asyncpg": """
    import asyncpg
    pool = await asyncpg.create_pool(DATABASE, min_size=1, max_size=1)
    async def one(sql, *args):
        async with pool.acquire() as db, db.transaction():
            return await db.fetchval(sql.replace("?", "$1"), *args)
""",
    "psycopg2": """
    import psycopg2
    db = psycopg2.connect(DATABASE)
    async def one(sql, *args):
        with db, db.cursor() as cursor:
            cursor.execute(sql.replace("?", "%s"), args)
            return cursor.fetchone()[0]
""",
    "aiosqlite": """
    import aiosqlite
    async def one(sql, *args):
        async with aiosqlite.connect(DATABASE) as db:
            found = list(await db.execute_fetchall(sql, args))
            await db.commit()
            return found[0][0]
""",
    "sqlalchemy": """
    import sqlalchemy.ext.asyncio
    url = DATABASE.replace("://", "+asyncpg://") if "://" in DATABASE else f"sqlite+aiosqlite:///{DATABASE}"
    engine = sqlalchemy.ext.asyncio.create_async_engine(url, pool_pre_ping=True, poolclass=sqlalchemy.NullPool)
    async def one(sql, *args):
        async with engine.begin() as db:
            return (await db.execute(sqlalchemy.text(sql.replace("?", ":it")), {"it": args[0]} if args else {})).scalar()
""",
}
HEAD = """
import asyncio
DATABASE = os.environ["DATABASE"]

@rr.agent
async def main():
"""
REFUND = """
    cents = await one("select cents from orders where id = ?", 1)
    await one("insert into refunds (cents) values (?) returning id", cents)
    return [cents, await one("select count(*) from refunds")]
"""
DRIVERS = [("asyncpg", "postgres"), ("psycopg2", "postgres"), ("aiosqlite", "sqlite")]
postgres_only = pytest.mark.parametrize("database", ["postgres"], indirect=True)


@pytest.mark.parametrize(
    ("driver", "database"), [*DRIVERS, ("sqlalchemy", "postgres"), ("sqlalchemy", "sqlite")], indirect=["database"]
)
def test_a_fork_is_gated_and_a_replay_needs_no_database(project, database, driver):
    database.script(SCHEMA)
    run = project.record(HEAD + OPENINGS[driver] + REFUND, "asyncio.run(main())")
    assert ([step.name for step in run.steps], run.gaps) == (["SELECT orders", "INSERT refunds", "SELECT refunds"], [])
    change = ("--at", 1, "--result", '[{"cents": 7}]')
    assert [hold["name"] for hold in project.fork(*change, run=run.id, code=3).held] == ["INSERT refunds"]
    assert project.fork(*change, "--allow", "INSERT refunds", run=run.id).output == [7, 2]
    assert database.rows("select cents from refunds order by id") == [(499,), (7,)]
    database.remove()
    assert project.json("verify", run.id)["status"] == "ok"


@pytest.mark.parametrize(("driver", "database"), DRIVERS, indirect=["database"])
def test_inside_a_tool_a_statement_is_a_step_and_cannot_write_past_the_gate(project, database, driver):
    database.script(SCHEMA)
    body = """
    @rr.tool(effect="read")
    def choose(): return 1

    @rr.tool(effect="read")
    async def look(cents):
        await one("select cents from orders where id = ?", 1)
        return await one("insert into refunds (cents) values (?) returning id", cents)

    return await look(choose())
"""
    run = project.record(HEAD + OPENINGS[driver] + body, "asyncio.run(main())")
    assert [step.name for step in run.steps] == ["choose", "look", "SELECT orders", "INSERT refunds"]
    assert project.fork("--at", 1, "--result", "2", code=3).held
    assert database.rows("select cents from refunds") == [(1,)]


@postgres_only
def test_asyncpg_is_served_its_own_types_and_errors(project, database):
    database.script(
        """create type mood as enum ('sad', 'glad');
        create table things (id uuid primary key, at timestamptz, price numeric, tags int[], mood mood, data jsonb, raw bytea, wait interval);
        insert into things values (gen_random_uuid(), now(), 1.50, '{1,2}', 'sad', '{"a": 1}', '\\x00ff', '1 day')"""
    )
    body = """
    import asyncpg
    db = await asyncpg.connect(DATABASE)
    await db.set_type_codec("jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads)
    row = await db.fetchrow("select * from things where tags && $1", [1, 5])
    await db.executemany("update things set price = $1", [(2,), (3,)])
    seen = [repr(row), isinstance(row, asyncpg.Record), await db.execute("update things set price = 4")]
    for sql, args in (("insert into things (id) values ($1)", [row["id"]]), ("select nothing from things", [])):
        try:
            await db.fetch(sql, *args)
        except asyncpg.PostgresError as error:
            seen.append([type(error).__name__, str(error)])
    return seen
"""
    run = project.record(HEAD + body, "asyncio.run(main())")
    assert [it[0] for it in run.output[3:]] == ["UniqueViolationError", "UndefinedColumnError"]
    database.remove()
    assert project.json("verify", run.id)["status"] == "ok"


@pytest.fixture
def cache(project, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    programs.require_program("redis-server")
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", str(tmp_path)]
    command += ["--unixsocket", str(tmp_path / "redis.sock")]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        client = redis.Redis("127.0.0.1", port)
        project.env["CACHE"] = f"redis://127.0.0.1:{port}"
        while subprocess.run(["redis-cli", "-p", str(port), "ping"], capture_output=True).returncode:
            time.sleep(0.05)
        client.stop = server.kill
        yield client
        server.kill()


@pytest.mark.parametrize("flavour", ["redis", "redis.asyncio"])
def test_redis_reads_are_as_they_were_in_a_fork_and_writes_are_held(project, cache, flavour):
    cache.mset({"price": 499, "note": "old"})
    source = f"""
import asyncio, {flavour} as library

@rr.agent
async def main():
    cache = library.from_url(os.environ["CACHE"], decode_responses=True)
    price = await cache.get("price")
    totals = await cache.pipeline().incrby("total", int(price)).get("total").execute()
    return [totals, await cache.get("note")]
"""
    run = project.record(source if "asyncio" in flavour else source.replace("await ", ""), "asyncio.run(main())")
    steps = [(step.kind, step.name, step.declared) for step in run.steps[:2]]
    assert (steps, run.gaps) == ([("redis", "redis GET", "read"), ("redis", "redis pipeline", "external")], [])
    cache.set("note", "new")
    assert project.fork("--at", 1, "--result", '"499"', run=run.id).output == [[499, "499"], "old"]
    assert project.fork("--at", 1, "--result", '"499"', "--live", "redis GET", run=run.id).output[1] == "new"
    assert project.fork("--at", 1, "--result", '"7"', run=run.id, code=3).held[0]["name"] == "redis pipeline"
    assert cache.get("total") == b"499"
    cache.stop()
    assert project.json("verify", run.id)["status"] == "ok"


@pytest.mark.parametrize("flavour", ["redis", "redis.asyncio"])
def test_redis_locks_watches_and_secrets_are_replayed_and_the_server_is_compared(project, cache, flavour):
    cache.mset({"stripe:api_key": "opensesame", "a": 1, "b": 2})
    source = f"""
import asyncio, {flavour} as library

@rr.tool(effect="read")
def choose():
    return "a"

@rr.agent(workspace=".")
async def main():
    cache = library.from_url(os.environ["CACHE"], decode_responses=True)
    await cache.pipeline().hset("user:1", "password", "hun" + "ter").mget("a", "stripe:api_key").execute()
    await cache.get("stripe:api_key")
    async with cache.lock("order", timeout=5), cache.pipeline() as pipeline:
        key = choose()
        await pipeline.watch(key)
        found = await pipeline.get(key)
        pipeline.multi()
        return [found, await pipeline.incr("seen").execute()]
"""
    if flavour == "redis":
        source = source.replace("await ", "").replace("async with", "with")
    run = project.record(source, "asyncio.run(main())")
    stored = stored_bytes(project.store.path)
    assert b"opensesame" not in stored and b"hunter" not in stored
    assert project.json("verify", run.id)["status"] == "ok"
    assert project.fork("--at", "choose", "--result", '"b"', run=run.id).output == ["2", [1]]
    assert cache.get("seen") == b"1"
    project.edit("agent.py", '"CACHE"]', '"CACHE"].replace("127.0.0.1", "localhost")')
    assert project.json("verify", run.id, code=1)["divergence"]["field"] == "server"


def test_a_new_redis_read_goes_over_a_unix_socket(project, cache, tmp_path):
    cache.mset({"a": "b", "b": "beans", "c": "corn"})
    source = f"""
import redis

@rr.agent
def main():
    cache = redis.Redis(unix_socket_path="{tmp_path}/redis.sock", decode_responses=True)
    return cache.get(cache.get("a"))
"""
    assert project.record(source).output == "beans"
    assert project.fork("--at", 1, "--result", '"c"').output == "corn"
