import sqlite3
import sys

database = sqlite3.connect("shop.db")
assert database.execute("pragma user_version").fetchone() == (2,), "the migration is not applied"
assert database.execute("select id from customers order by id").fetchall() == [(1,), (2,)], "the wrong customers remain"
orders = database.execute("select customer, cents from orders order by id").fetchall()
assert orders == [(1, 500), (2, 700), (1, 900)], "an order is lost, or has the wrong customer"
try:
    database.execute("insert into customers (email) values (' BO@example.com')")
except sqlite3.IntegrityError:
    sys.exit(0)
sys.exit("a second customer with the same address is still accepted")
