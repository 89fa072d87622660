"""Programs made of parts. Each part has a number in it, and another number makes it another program."""

from typing import NamedTuple

HEAD = """
import asyncio, collections, dataclasses, datetime, decimal, logging, sqlite3, urllib.request
from concurrent.futures import ThreadPoolExecutor, as_completed

def send(path, body=None, **headers):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(URL + path, data, headers)) as response:
        return json.load(response)

class Order:
    def __init__(self, cents):
        self.cents = cents

@dataclasses.dataclass
class Quote:
    cents: int

    def __post_init__(self):
        self.tax = self.cents / 7

class Account:
    def __init__(self, number):
        self.number, self.used = number, 0

    @rr.tool(effect="external")
    def debit(self):
        self.used += 1
        send("/charges", {"account": self.number})

class Alerts(logging.Handler):
    def emit(self, record):
        send("/alerts", record.getMessage())

@rr.tool(effect="read")
def get_price():
    return 100

@rr.tool(effect="read")
def echo(value):
    return value

@rr.tool(effect="read")
def get_quote(vendor, cents):
    time.sleep(0.15 * vendor)
    return vendor

@rr.tool(effect="read")
async def await_quote(vendor, cents):
    await asyncio.sleep(0.15 * vendor)
    return vendor

@rr.tool(effect="external")
def charge(order):
    send("/charges", {"cents": order.cents})

@rr.tool(effect="external")
def book(cents, attempt):
    send("/charges", {"cents": cents, "attempt": attempt})
    if attempt < 2:
        raise RuntimeError("not booked") from TimeoutError(f"slow {attempt}")

@rr.tool(effect="write")
def save(name, text):
    Path(name).write_text(text)

async def race(cents):
    tasks = [asyncio.create_task(await_quote(vendor, cents)) for vendor in (1, 0)]
    return [await task for task in asyncio.as_completed(tasks)]

price = get_price()
"""

PARTS = {
    "threads": """
with ThreadPoolExecutor(2) as pool:
    jobs = [pool.submit(get_quote, vendor, price + NUMBER) for vendor in (1, 0)]
    print(echo([job.result() for job in as_completed(jobs)]))
""",
    "tasks": "print(echo(asyncio.run(race(price + NUMBER))))",
    "retries": """
for attempt in range(3):
    try:
        book(price + NUMBER, attempt)
    except RuntimeError as error:
        print(repr(error.__cause__))
""",
    "logging": """
log = logging.Logger("shop")
log.addHandler(Alerts())
log.warning("price %s", price + NUMBER)
""",
    "post": 'send("/charges", {"cents": price + NUMBER})',
    "header": 'send("/charges", {}, Account=str(price + NUMBER))',
    "get": 'print(send(f"/orders?from={NUMBER}"))',
    "sql": """
with sqlite3.connect("shop.db") as database:
    database.execute("CREATE TABLE IF NOT EXISTS sales (cents)")
    database.execute("INSERT INTO sales VALUES (?)", [price + NUMBER])
database.close()
""",
    "tool's file": 'save("saved.txt", str(NUMBER))\nprint(Path("saved.txt").read_text())',
    "own file": 'with open("own.txt", "a") as file:\n    print(price + NUMBER, file=file)',
    "object": "charge(Order(price + NUMBER))",
    "self": "account = Account(price + NUMBER)\naccount.debit()\naccount.debit()",
    "odd values": """
odd = [2**70 + NUMBER, float("nan"), b"\\xff", "\\udc80", {(1, 2): {3}}, {"$rr": 1}, collections.deque([1], 2)]
print(ascii(echo([*odd, decimal.Decimal("1.10"), datetime.date(2026, 1, 1)])), echo(Quote(price)).tax)
""",
    "result": "print(echo(price) + NUMBER)",
}
ENDINGS = {
    "prints": "print(NUMBER)",
    "exits": "sys.exit(NUMBER + 1)",
    "raises": 'raise ValueError(f"no order {NUMBER}")',
}


class Program(NamedTuple):
    pieces: list[str]
    number: int

    def source(self, mutated: int | None = None) -> str:
        """With `mutated`, that piece has another number."""
        texts = ({**PARTS, **ENDINGS}[piece] for piece in self.pieces)
        body = (text.replace("NUMBER", str(self.number + (place == mutated))) for place, text in enumerate(texts))
        return "\n".join([HEAD, *body, ""])
