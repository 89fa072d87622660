"""An agent with no SDK, for the recorders that are proxies: `python proxied.py JOB [SIZE]`."""

import http.client
import json
import os
import statistics
import sys
import time
from urllib.parse import urlsplit

import work


def asker(base_url):
    parts = urlsplit(base_url)
    connection = http.client.HTTPConnection(parts.netloc)

    def ask(messages, stream=False):
        body = json.dumps({"model": "m", "messages": messages, "stream": stream}, separators=(",", ":"))
        began = time.perf_counter()
        connection.request(
            "POST", f"{parts.path}/chat/completions", body.encode(), {"content-type": "application/json"}
        )
        response = connection.getresponse()
        first = response.read(1)
        waited, rest = time.perf_counter() - began, response.read()
        return waited if stream else json.loads(first + rest)["choices"][0]["message"]["content"]

    return ask


proxied = asker(os.environ["OPENAI_BASE_URL"])


def first_token():
    direct, added = asker(f"{work.URL}/v1"), []
    for number in range(31):
        messages = [{"role": "user", "content": f"slowly {number}"}]
        added.append(proxied(messages, True) - direct(messages, True))
    print(statistics.median(added))


def conversation(turns):
    messages = [{"role": "user", "content": "Read on."}]
    for page in work.pages(int(turns)):
        messages += [{"role": "assistant", "content": proxied(messages)}, {"role": "user", "content": page}]


def shop():
    work.shop(proxied, lambda function: function)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
