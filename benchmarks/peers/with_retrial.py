"""It records one shape of loop: a list of messages, a model function and a tool function."""

import json

import retrial
from work import asker, openai_client, shop

CALLS = 200


def record(work):
    plain = asker(openai_client())

    def call_model(messages, stream):
        return {"content": [{"type": "text", "text": plain(messages, stream=stream)}], "stop_reason": "tool_use"}

    def execute_tools(response):
        (use,) = response["content"]
        return [retrial.tool_result(use["id"], json.dumps(functions[use["name"]](use["input"]["value"])))]

    @retrial.record(session_name="work")
    def agent(messages, call_model=call_model, execute_tools=execute_tools):
        def tool(function):
            functions[function.__name__] = function
            use = {"type": "tool_use", "id": "call", "name": function.__name__}
            return lambda value: json.loads(
                execute_tools({"content": [{**use, "input": {"value": value}}]})[0]["content"]
            )

        work(lambda history, stream=False: call_model(history, stream)["content"][0]["text"], tool)

    functions = {}
    agent([{"role": "user", "content": "Order 42"}])
    return agent


def steps():
    store = retrial.Store()
    return store.steps_for(store.list_sessions()[0]["id"])


def survived():
    return len(steps())


def record_and_fork():
    agent = record(shop)
    retrial.fork(steps()[0]["sha"], agent=agent)
