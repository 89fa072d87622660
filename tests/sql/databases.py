"""A database of either kind outside the project, and a way to look at it from outside."""

import contextlib
import os
import sqlite3

import psycopg
import pytest


class Database:
    def __init__(self, dialect, address, server=None):
        self.dialect, self.address, self._server = dialect, address, server
        self.serial = "serial" if server else "integer"

    def connect(self):
        return (
            psycopg.connect(self.address, autocommit=True)
            if self._server
            else sqlite3.connect(self.address, isolation_level=None)
        )

    def script(self, sql):
        with contextlib.closing(self.connect()) as connection:
            (connection.execute if self._server else connection.executescript)(sql.replace("SERIAL", self.serial))

    def rows(self, sql):
        with contextlib.closing(self.connect()) as connection:
            return connection.execute(sql).fetchall()

    def remove(self):
        if self._server:
            with psycopg.connect(self._server, autocommit=True) as admin:
                admin.execute(f"drop database if exists {self.address.rpartition('/')[2]} with (force)")
        elif os.path.exists(self.address):
            os.remove(self.address)


def new_postgres(server):
    name = f"test_{os.urandom(4).hex()}"
    with psycopg.connect(server, autocommit=True) as admin:
        admin.execute(f"create database {name}")
    return Database("postgres", f"{server.rpartition('/')[0]}/{name}", server)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, project):
    if request.param == "postgres":
        made = new_postgres(request.getfixturevalue("postgres")[0])
    else:
        (project.folder.parent / "data").mkdir()
        made = Database("sqlite", str(project.folder.parent / "data" / "shop.db"))
    project.env["DATABASE"] = made.address
    yield made
    made.remove()
