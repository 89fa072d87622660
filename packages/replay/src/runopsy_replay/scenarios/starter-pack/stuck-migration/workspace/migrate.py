import sqlite3

sqlite3.connect("shop.db").executescript(
    "create unique index one_address on customers (lower(trim(email))); pragma user_version = 2"
)
