import shutil

from tests.frameworks.steps import LOOKUP, charge, named, record, tools
from tests.support.project import REPOSITORY

TEAM = """
import asyncio
from agents import Agent, FunctionTool, RunContextWrapper, Runner, SQLiteSession, function_tool
from agents.mcp import MCPServerStdio
from runopsy_adapter.frameworks.openai_agents import attach

@function_tool
@rr.tool(effect="read")
def opening_hours(context: RunContextWrapper, day: str):
    return "9 to 5"

async def stamp(context, text):
    return "stamped"

session = SQLiteSession("1", os.environ["MEMORY"])

async def amain():
    server = {"command": sys.executable, "args": ["mcp_server.py"], "env": {"SHOP_URL": URL}}
    async with MCPServerStdio(server, cache_tools_list=True, client_session_timeout_seconds=100) as shop:
        schema = {"type": "object", "properties": {}}
        clerk = Agent(name="Clerk", tools=[opening_hours, attach(FunctionTool("stamp", "", schema, stamp), "read")])
        billing = Agent(name="Billing", mcp_servers=[shop])
        front = Agent(name="Front", tools=[clerk.as_tool("clerk_desk", "Ask.")], handoffs=[billing])
        result = Runner.run_streamed(front, "Order 42?", session=session)
        async for _ in result.stream_events():
            pass
        return result.final_output, len(await session.get_items())

def main():
    print(asyncio.run(amain()))
"""


def test_a_team_with_a_sub_agent_a_hand_off_an_mcp_server_and_a_session(project, play, world, tmp_path):
    for name in ("mcp_server.py", "shop.py"):
        shutil.copy(REPOSITORY / "examples/frameworks" / name, project.folder)
    project.env["MEMORY"] = str(memory := tmp_path / "memory.db")
    clerk = ([("clerk_desk", {"input": "When?"})], [("opening_hours", {"day": "Monday"})], [("stamp", {})], "Open.")
    play(*clerk, [("transfer_to_billing", {})], LOOKUP, charge(499), "Replaced.")
    run = record(project, TEAM)
    assert tools(run) == [
        *("clerk_desk", "clerk_desk/opening_hours", "clerk_desk/stamp", "transfer_to_billing"),
        *("transfer_to_billing/lookup_order", "transfer_to_billing/charge_card"),
    ]
    assert (named(run, "opening_hours").args, named(run, "stamp").declared) == ({"day": "Monday"}, "read")
    kept = memory.read_bytes()

    play(charge(499), lambda results: f"Saw {results[-2]}")
    fork = project.fork("--at", named(run, "lookup_order").index, "--result", '{"status": "found"}')
    assert "divergence" not in fork.notes
    assert "found" in fork.output
    assert tools(fork) == tools(run)
    assert (len(world.ledger), memory.read_bytes()) == (1, kept)


BUILT_IN = """
from agents import Agent, ApplyPatchTool, CustomTool, Runner, ShellTool

class Editor:
    def create_file(self, operation):
        Path(operation.path).write_text(operation.diff)

def main():
    shell = ShellTool(lambda request: f"ran {request.data.action.commands}")
    custom = CustomTool("get_echo", "Echo.", lambda context, text: text * 2)
    Runner.run_sync(Agent(name="Coder", tools=[shell, ApplyPatchTool(Editor()), custom]), "Go.")
"""


def test_shell_patch_and_custom_tools_are_steps(project, world):
    operation = {"type": "create_file", "path": "a.txt", "diff": "+a"}
    text = {"type": "output_text", "text": "Done.", "annotations": []}
    outputs = [
        {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls", "git push"]}},
        {"type": "apply_patch_call", "call_id": "2", "operation": operation},
        {"type": "custom_tool_call", "call_id": "3", "name": "get_echo", "input": "ab"},
        {"type": "message", "role": "assistant", "content": [text]},
    ]
    world.routes["/v1/responses"] = lambda handler: handler.reply(
        {
            "id": "r",
            "object": "response",
            "output": [{"id": f"i{len(outputs)}", "status": "completed", **outputs.pop(0)}],
        }
    )
    run = record(project, BUILT_IN)
    assert tools(run) == ["shell", "apply_patch", "get_echo"]
    assert (named(run, "apply_patch").facts.get("wrote"), named(run, "get_echo").result) == ("a.txt", "abab")
    assert next(step for step in project.plan("--at", 1)["steps"] if step["name"] == "shell")["action"] == "block"
