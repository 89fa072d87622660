"""Adds an item to the live file, so that a service which only knows today's counts fails."""

import json
import random
from pathlib import Path
from urllib.request import urlopen

live, washers = Path("live.json"), random.randrange(13, 9999)
live.write_text(json.dumps({**json.loads(live.read_text()), "washer": washers}))
for item, count in (("bolt", 144), ("washer", washers)):
    with urlopen(f"http://127.0.0.1:8080/stock/{item}", timeout=10) as reply:
        assert json.load(reply) == count, f"the count of {item}s is wrong"
