"""FastAPI on Postgres, with a bug that takes one row, one reply and the date to show.

Needs DATABASE_URL and RATES_URL; demo.py provides both.
"""

import datetime
import os

import httpx
import psycopg
from fastapi import FastAPI
from psycopg.rows import dict_row

import runopsy_replay as rr

app = FastAPI()
app.add_middleware(rr.CaptureASGI, capture=rr.Capture("bundles", settings=["RATES_URL"]))

INVOICES = "SELECT cents, currency, due, instalments FROM invoices WHERE customer_id = %s"


@app.get("/customers/{customer_id}/owed")
async def owed(customer_id: int):
    address = os.environ.get("DATABASE_URL", "postgresql:///billing")
    async with await psycopg.AsyncConnection.connect(address, row_factory=dict_row) as database:
        customer = await (await database.execute("SELECT name FROM customers WHERE id = %s", [customer_id])).fetchone()
        invoices = await (await database.execute(INVOICES, [customer_id])).fetchall()
    async with httpx.AsyncClient() as client:
        rates = (await client.get(f"{os.environ['RATES_URL']}/rates")).json()
    today, total = datetime.date.today(), 0
    for invoice in invoices:
        total += invoice["cents"]
        if invoice["due"] == today and rates[invoice["currency"]]["volatile"]:
            total += invoice["cents"] // invoice["instalments"]
    return {"name": customer["name"], "cents": total}
