"""An agent whose bug needs one particular row, an outside reply and the date."""

import contextlib
import io
import sqlite3
import zipfile

PLANTED = {
    "name": "Marisol Quintanilla",
    "email": "m.quintanilla@hollowmere.example",
    "card_number": "4539578763621486",
    "api_token": "tok_9fK2mQ7xLp41ZZr8",
}

AGENT = """
import datetime, sqlite3
import httpx

@rr.tool(effect="read")
def find_plan(email):
    with sqlite3.connect("../shop.db") as db:
        everyone = db.execute("SELECT id, email, name FROM customers").fetchall()
        (customer, name), = [(id, name) for id, address, name in everyone if address == email]
        return {"name": name, "seats": db.execute("SELECT seats FROM plans WHERE customer = ?", [customer]).fetchone()[0]}

@rr.tool(effect="external")
def notify(sender, text):
    return post("/mail", sender=sender, text=text)

@rr.agent(workspace=".")
def main(ticket):
    plan = find_plan(ticket["email"])
    price = get("/price")["cents"]
    request = {"model": "m", "messages": [{"role": "user", "content": f"Greet {plan['name']}"}]}
    greeting = httpx.post(URL + "/v1/chat/completions", json=request, verify=False).json()["choices"][0]["message"]
    notify("desk@shop.example", greeting["content"])
    if price and datetime.date.today().year > 2000:
        return price // plan["seats"]
"""
FIX = ("SELECT seats FROM", "SELECT max(seats, 1) FROM")


def record_failure(project, rows=6):
    with contextlib.closing(sqlite3.connect(project.folder.parent / "shop.db")) as db, db:
        db.execute("CREATE TABLE customers (id INTEGER PRIMARY KEY, name, email UNIQUE, card_number, api_token)")
        db.execute("CREATE TABLE plans (customer REFERENCES customers, seats)")
        for id in range(1, rows + 1):
            row = PLANTED.values() if id == rows // 3 else (None, f"user{id}@mail.example", None, None)
            db.execute("INSERT INTO customers VALUES (?, ?, ?, ?, ?)", [id, *row])
            db.execute("INSERT INTO plans VALUES (?, ?)", [id, 0 if id == rows // 3 else 5])
    project.world.reads["/price"] = {"cents": 900}
    project.world.brain = lambda request: f"Hello {PLANTED['name']}!"
    project.agent(AGENT, "main(json.loads(sys.argv[1]))")
    project.write("requirements.txt", "httpx\n")
    project.git("init")
    project.git("add", ".")
    project.git("commit", "-m", "Start")
    ticket = f'{{"email": "{PLANTED["email"]}", "subject": "Invoice", "tags": ["a", "b"]}}'
    project.run("python", "agent.py", ticket, code=1)
    return project.json("pack", "last", "-o", "bug.repro")


def members(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()
