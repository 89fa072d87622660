"""An agent with a long conversation: `python long_talk.py CLIENT TURNS`. CLIENT is `urllib`, `httpx` or `openai`."""

import json
import os
import sys
import urllib.request

URL = os.environ["WORLD"] + "/v1"


def asker(client):
    if client == "openai":
        import openai

        completions = openai.OpenAI(api_key="none", base_url=URL).chat.completions
        return lambda messages: completions.create(model="m", messages=messages).choices[0].message.content
    if client == "httpx":
        import httpx

        post = httpx.Client(base_url=URL).post
        return lambda messages: text_of(post("/chat/completions", json={"model": "m", "messages": messages}).json())

    def ask(messages):
        body, headers = json.dumps({"model": "m", "messages": messages}).encode(), {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(f"{URL}/chat/completions", body, headers)) as reply:
            return text_of(json.load(reply))

    return ask


def text_of(reply):
    return reply["choices"][0]["message"]["content"]


if __name__ == "__main__":
    ask, messages = asker(sys.argv[1]), []
    for turn in range(int(sys.argv[2])):
        messages.append({"role": "user", "content": f"Page {turn} says: " + f"word{turn} " * 40})
        messages.append({"role": "assistant", "content": ask(messages)})
