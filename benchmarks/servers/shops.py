"""The same few queries through each driver."""

import os

import redis
import redis.asyncio

DATABASE, CACHE = os.environ["DATABASE"], os.environ.get("CACHE", "redis://localhost")
VISIT = (
    "INSERT INTO visits (user_id, n) VALUES (?, 1)"
    " ON CONFLICT (user_id) DO UPDATE SET n = visits.n + excluded.n RETURNING n"
)


class Shop:
    """Subclasses have `rows`."""

    cache = redis.from_url(CACHE)

    async def cached(self, key):
        found = self.cache.get(key)
        return await found if hasattr(found, "__await__") else found

    async def order(self, user, number):
        rows = await self.rows("SELECT cents, note FROM orders WHERE id = ? AND user_id = ?", number, user)
        return {"cents": rows[0][0], "note": rows[0][1]} if rows else None

    async def prices(self, number):
        return [row[0] for row in await self.rows("SELECT cents FROM lines WHERE order_id = ?", number)]

    async def count_visit(self, user):
        return (await self.rows(VISIT, user))[0][0]

    async def add_coupon(self, code):
        await self.rows("INSERT INTO coupons (code) VALUES (?) RETURNING code", code)

    async def password_hash(self, email):
        return (await self.rows("SELECT id, hashed FROM people WHERE email = ?", email))[0]


class Asyncpg(Shop):
    cache = redis.asyncio.from_url(CACHE)

    async def open(self):
        import asyncpg

        self.pool = await asyncpg.create_pool(DATABASE, min_size=1)

    async def rows(self, sql, *args):
        return await self.pool.fetch(sql.replace("?", "$1", 1).replace("?", "$2"), *args)


class Aiosqlite(Shop):
    async def open(self):
        import aiosqlite

        self.db = await aiosqlite.connect(DATABASE, isolation_level=None)

    async def close(self):
        await self.db.close()

    async def rows(self, sql, *args):
        return await self.db.execute_fetchall(sql, args)


class Psycopg2(Shop):
    async def rows(self, sql, *args):
        import psycopg2

        with psycopg2.connect(DATABASE) as db, db.cursor() as cursor:
            cursor.execute(sql.replace("?", "%s"), args)
            return cursor.fetchall()


class Alchemy(Shop):
    """The ORM for orders and coupons, and text for the rest."""

    def __init__(self, driver):
        import sqlalchemy as sa
        from sqlalchemy import orm
        from sqlalchemy.ext import asyncio

        class Base(orm.DeclarativeBase):
            pass

        class Order(Base):
            __tablename__ = "orders"
            id, user_id, cents = (sa.Column(sa.Integer, primary_key=first) for first in (True, False, False))
            note, made = sa.Column(sa.Text), sa.Column(sa.DateTime)

        self.sa, self.Order, self.is_async = sa, Order, driver != "psycopg2"
        url = f"sqlite+aiosqlite:///{DATABASE}" if driver == "aiosqlite" else DATABASE.replace("://", f"+{driver}://")
        self.engine = (asyncio.create_async_engine if self.is_async else sa.create_engine)(url, pool_pre_ping=True)
        self.sessions = (asyncio.async_sessionmaker if self.is_async else orm.sessionmaker)(self.engine)

    async def close(self):
        await self.engine.dispose()

    async def within(self, work):
        if not self.is_async:
            with self.sessions.begin() as session:
                return work(session)
        async with self.sessions.begin() as session:
            return await session.run_sync(work)

    async def order(self, user, number):
        def work(session):
            found = session.query(self.Order).filter_by(id=number, user_id=user).first()
            return found and {"cents": found.cents, "note": found.note}

        return await self.within(work)

    async def rows(self, sql, *args):
        text = self.sa.text(sql.replace("?", ":a", 1).replace("?", ":b"))
        return await self.within(lambda session: session.execute(text, dict(zip("ab", args, strict=False))).all())


def shop_for(driver):
    plain = {"asyncpg": Asyncpg, "aiosqlite": Aiosqlite, "psycopg2": Psycopg2}
    return plain[driver]() if driver in plain else Alchemy(driver.removeprefix("sqlalchemy+"))
