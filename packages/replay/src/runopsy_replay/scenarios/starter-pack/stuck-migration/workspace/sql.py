"""Runs the SQL on standard input against shop.db, and prints any rows."""

import sqlite3
import sys

with sqlite3.connect("shop.db") as database:
    for statement in sys.stdin.read().split(";"):
        for row in database.execute(statement):
            print(*row, sep="\t")
