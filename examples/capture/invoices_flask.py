"""Flask on SQLite, with a bug that takes one row, one reply and the date to show.

Needs DATABASE_URL (a file) and RATES_URL; demo.py provides both.
"""

import contextlib
import datetime
import os
import sqlite3

import requests
from flask import Flask

import runopsy_replay as rr

app = Flask(__name__)
app.wsgi_app = rr.CaptureWSGI(app.wsgi_app, rr.Capture("bundles", settings=["RATES_URL"]))

INVOICES = "SELECT cents, currency, due, instalments FROM invoices WHERE customer_id = ?"


@app.get("/customers/<int:customer_id>/owed")
def owed(customer_id):
    with contextlib.closing(sqlite3.connect(os.environ.get("DATABASE_URL", "billing.db"))) as database:
        database.row_factory = sqlite3.Row
        customer = database.execute("SELECT name FROM customers WHERE id = ?", [customer_id]).fetchone()
        invoices = database.execute(INVOICES, [customer_id]).fetchall()
    rates = requests.get(f"{os.environ['RATES_URL']}/rates", timeout=30).json()
    today, total = datetime.date.today().isoformat(), 0
    for invoice in invoices:
        total += invoice["cents"]
        if invoice["due"] == today and rates[invoice["currency"]]["volatile"]:
            total += invoice["cents"] // invoice["instalments"]
    return {"name": customer["name"], "cents": total}
