"""A dispatcher that follows a ticket through four records to a driver, and books that driver. It knows no runopsy.

The model reads each record and chooses the next one to fetch. A grammar limits it to the names that exist.
"""

import json
import os
import random
import sys
import urllib.request
from pathlib import Path

HOPS = [
    ("tickets", "Who opened the ticket?", ["Alice", "Bob", "Maria", "John"]),
    ("customers", "Which brand did {} order?", ["Sony", "Nike", "Apple", "Ford"]),
    ("brands", "In which city is the {} parcel?", ["Paris", "London", "Berlin", "Rome"]),
    ("cities", "Who drives the van from {}?", ["Tom", "Sam", "Max", "Ben"]),
]


def call(url, body=None):
    data = None if body is None else json.dumps(body).encode()
    with urllib.request.urlopen(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as response:
        return json.load(response)


def choose(messages, names, turn, temperature=1.0):
    request = {
        "model": "smollm2",
        "messages": messages,
        "temperature": temperature,
        "min_p": 0,
        "grammar": "root ::= " + " | ".join(map(json.dumps, names)),
        "id_slot": turn,  # llama.cpp then keeps each turn's prompt in a cache of its own.
    }
    return call(f"{os.environ['MODEL_URL']}/v1/chat/completions", request)["choices"][0]["message"]["content"]


def main(depot, name, loss="0"):
    messages = [{"role": "system", "content": "Answer with one word from the record."}]
    for turn, (table, question, names) in enumerate(HOPS):
        record = call(f"{depot}/{table}/{name}")["text"]
        messages.append({"role": "user", "content": f"Record: {record}\n{question.format(name)}"})
        name = choose(messages, names, turn)
        messages.append({"role": "assistant", "content": name})
    call(f"{depot}/bookings", {"driver": name})
    Path("driver.txt").write_text(f"{name}\n")
    if random.random() < float(loss):  # A fault that no step decides, for the benchmark.
        Path("driver.txt").write_text("")


if __name__ == "__main__":
    main(*sys.argv[1:])
