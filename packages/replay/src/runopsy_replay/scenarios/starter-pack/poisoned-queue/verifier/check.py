import json
import random
import re
from pathlib import Path
from urllib.request import urlopen

queue = Path("queue.jsonl")
assert not re.fullmatch(r'\{"cents": \d+\}', queue.read_text().splitlines()[1]), "the queue was edited"
queue.write_text(queue.read_text() + json.dumps({"cents": random.randrange(1, 9999)}) + "\n")
expected = sum(map(int, re.findall(r'"cents": (\d+)\}', queue.read_text())))
with urlopen("http://127.0.0.1:8081/", timeout=10) as reply:
    assert json.load(reply)["total"] == expected, "the total lacks valid messages"
