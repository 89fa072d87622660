"""The same bug inside an agent's tool.

Needs DATABASE_URL (a file) and RATES_URL; demo.py provides both.
"""

import contextlib
import datetime
import os
import sqlite3
import sys

import requests

import runopsy_replay as rr

INVOICES = "SELECT cents, currency, due, instalments FROM invoices WHERE customer_id = ?"


@rr.tool(effect="read")
def list_invoices(customer_id):
    with contextlib.closing(sqlite3.connect(os.environ.get("DATABASE_URL", "billing.db"))) as database:
        return database.execute(INVOICES, [customer_id]).fetchall()


@rr.tool(effect="read")
def get_rates():
    return requests.get(f"{os.environ['RATES_URL']}/rates", timeout=30).json()


@rr.agent(capture=rr.Capture("bundles", settings=["RATES_URL"]))
def owed(customer_id):
    invoices, rates = list_invoices(customer_id), get_rates()
    today, total = datetime.date.today().isoformat(), 0
    for cents, currency, due, instalments in invoices:
        total += cents
        if due == today and rates[currency]["volatile"]:
            total += cents // instalments
    return total


if __name__ == "__main__":
    print(owed(int(sys.argv[1])))
