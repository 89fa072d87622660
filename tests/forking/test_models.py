"""The real SDKs, unedited, against the scripted model."""

import re

import pytest

TOOLS = """
@rr.tool(effect="read")
def lookup_order(order_id):
    return get(f"/orders/{order_id}")

@rr.tool(effect="external")
def charge_card(order_id, cents):
    return post("/charges", cents=cents)

def use(name, arguments):
    return json.dumps(globals()[name](**arguments))
"""
OPENAI = """
import asyncio, openai

@rr.agent
async def main():
    client = openai.CLIENT()
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Order 42"}]
    while True:
        REQUEST
        if not reply.tool_calls:
            return reply.content
        call = reply.tool_calls[0]
        function = {"name": call.function.name, "arguments": call.function.arguments}
        messages.append({"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]})
        result = use(call.function.name, json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
"""
ANTHROPIC = """
import asyncio, anthropic

@rr.agent
async def main():
    client = anthropic.Anthropic()
    messages = [{"role": "user", "content": "Order 42"}]
    while True:
        with client.messages.stream(model="m", max_tokens=9, system="Be brief.", messages=messages) as stream:
            block = stream.get_final_message().content[0]
        if block.type == "text":
            return block.text
        said = {"type": "tool_use", "id": block.id, "name": block.name, "input": block.input}
        result = {"type": "tool_result", "tool_use_id": block.id, "content": use(block.name, block.input)}
        messages += [{"role": "assistant", "content": [said]}, {"role": "user", "content": [result]}]
"""
RESPONSES = """
import asyncio, openai

@rr.agent
async def main():
    client = openai.AsyncOpenAI()
    items = [{"role": "user", "content": "Order 42"}]
    while True:
        request = dict(model="m", instructions="Be brief.", input=items)
        if STREAM:
            async with client.responses.stream(**request) as stream:
                response = await stream.get_final_response()
        else:
            response = await client.responses.create(**request)
        call = response.output[0]
        if call.type == "message":
            await client.close()
            return response.output_text
        items.append(dict(type="function_call", call_id=call.call_id, name=call.name, arguments=call.arguments))
        result = use(call.name, json.loads(call.arguments))
        items.append(dict(type="function_call_output", call_id=call.call_id, output=result))
"""
GEMINI = """
import asyncio
from google import genai

@rr.agent
async def main():
    client = genai.Client(api_key="none", http_options={"base_url": URL})
    contents = [{"role": "user", "parts": [{"text": "Order 42"}]}]
    while True:
        request = dict(model="m", contents=contents, config={"system_instruction": "Be brief."})
        if STREAM:  # The async client goes through aiohttp.
            (response,) = [chunk async for chunk in await client.aio.models.generate_content_stream(**request)]
        else:
            response = client.models.generate_content(**request)
        if not response.function_calls:
            await client.aio.aclose()
            return response.text
        call = response.function_calls[0]
        answer = {"function_response": {"name": call.name, "response": {"said": use(call.name, call.args)}}}
        contents += [response.candidates[0].content, {"role": "user", "parts": [answer]}]
"""
CREATE = 'client.chat.completions.create(model="m", messages=messages)'
STREAM = """async with client.chat.completions.stream(model="m", messages=messages) as stream:
            reply = (await stream.get_final_completion()).choices[0].message"""
AGENTS = {
    "openai": OPENAI.replace("CLIENT", "OpenAI").replace("REQUEST", f"reply = {CREATE}.choices[0].message"),
    "openai async stream": OPENAI.replace("CLIENT", "AsyncOpenAI").replace("REQUEST", STREAM),
    "anthropic stream": ANTHROPIC,
    "responses stream": RESPONSES.replace("STREAM", "True"),
    "gemini": GEMINI.replace("STREAM", "False"),
    "gemini stream": GEMINI.replace("STREAM", "True"),
}


@pytest.mark.parametrize("source", AGENTS.values(), ids=AGENTS)
def test_record_fork_and_verify(project, source):
    world = project.world
    run = project.record(TOOLS + source, call="asyncio.run(main())")
    shown = project.json("show", "last")["steps"]
    assert [step["kind"] for step in shown] == ["model", "tool", "http", "model", "tool", "http", "model"]
    assert (shown[0]["name"], shown[0]["tokens"], run.gaps) == ("m", {"input": 100, "output": 10}, [])

    fork = project.fork("--at", "2", "--result", '{"status": "found"}', "--model", "other", "--system", "Be kind.")
    assert (fork.output, len(world.model_requests)) == ("It was delivered.", 4)
    request = str(world.model_requests[-1])
    assert world.model_requests[-1]["model"] == "other"
    assert ("found" in request, "Be kind." in request) == (True, True)
    assert not any(old in request for old in ("lost", "charge_card", "Be brief."))

    reply = '{"tool_calls": [{"name": "charge_card", "arguments": {"order_id": "42", "cents": 5}}]}'
    assert project.fork("--at", "4", "--result", reply, run=run.id, code=3).steps[-1].args["cents"] == 5

    world.stop()
    assert project.json("verify", run.id)["status"] == "ok"
    project.edit("agent.py", "Order 42", "Order 43")
    printed = project.cli("verify", run.id, code=1).stdout
    assert "step 1" in printed
    assert re.search(r"\]\.(content|text): ", printed)
    assert len(world.ledger) == 1


def test_a_fork_of_a_fork_keeps_its_model(project):
    project.record(TOOLS + AGENTS["openai"], call="asyncio.run(main())")
    project.fork("--at", "1", "--model", "other")
    assert project.fork("--at", "2", "--result", '"fine"').output == "It was delivered."
    assert project.world.model_requests[-1]["model"] == "other"
    assert len(project.world.ledger) == 1
