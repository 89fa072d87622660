"""A child with an emptied environment, as an MCP client starts its stdio server, still meets the gate."""

from tests.support.programs import require_program

AGENT = """
import { spawn } from "node:child_process";
const amount = await (await fetch(`${process.env.WORLD}/amount`)).text();
const script = `curl -s ${process.env.WORLD}/stock/${amount} && curl -s -d ${amount} ${process.env.WORLD}/charges`;
spawn("sh", ["-c", script], { env: { PATH: process.env.PATH }, stdio: "inherit" });
"""


def test_its_reads_work_and_its_new_effects_are_held(project, sandboxed):
    project.world.reads["/amount"] = 499
    project.write("agent.mjs", AGENT)
    project.cli("record", "--", require_program("node"), "agent.mjs")
    assert [step.name.rpartition("/")[2] for step in project.load().steps] == ["amount", "499", "charges"]
    fork = project.fork("--at", 1, "--result", '"999"', code=3)
    assert [step.status for step in fork.steps] == ["ok", "ok", "held"]
    assert project.world.ledger == [("/charges", b"499")]
