"""A failure is packed in one folder, and met again in another."""

import json
import sys

from runopsy_replay.bundles import archive, building, importing
from runopsy_replay.bundles import packing as addresses
from runopsy_replay.bundles.bundle import BundledRun
from tests.bundles.shop import FIX, PLANTED, members
from tests.support.project import SHOP, Project

REPRO = ("repro", "bug.repro", "--yes")


def test_it_reproduces_elsewhere_and_passes_once_the_query_is_fixed(server_side, laptop, isolation):
    assert server_side.packed["verdict"] == "reproduced"
    before = laptop.files()
    result = laptop.json(*REPRO, "--isolation", isolation, code=1)
    assert (result["verdict"], result["signature"]["type"]) == ("reproduced", "ZeroDivisionError")
    assert laptop.files() == before
    assert not laptop.store.ids()
    laptop.edit("agent.py", *FIX)
    assert laptop.json(*REPRO, "--isolation", isolation)["verdict"] == "passed"


def test_the_bundle_holds_nothing_planted_and_no_path_of_the_server(server_side):
    everything = b"".join(members((server_side.folder / "bug.repro").read_bytes()).values()).decode().lower()
    for secret in (
        *PLANTED.values(),
        "Marisol",
        "Quintanilla",
        "desk@shop.example",
        str(server_side.folder),
        sys.prefix,
    ):
        assert secret.lower() not in everything


def test_it_says_what_it_will_run_warns_and_asks_first(server_side, laptop):
    commit = laptop.git("rev-parse", "HEAD")
    laptop.write("requirements.txt", "httpx==0.1\n")
    laptop.git("commit", "-am", "Pin")
    done = laptop.cli("repro", "bug.repro", code=3)
    assert "main({" in done.stdout and "agent.py" in done.stdout and "--yes" in done.stderr
    assert f"git checkout {commit}\n" in done.stdout
    assert "pip install -r requirements.txt" in done.stdout
    [opening] = map(json.loads, (laptop.store.path / "openings.jsonl").read_text().splitlines())
    assert (opening["purpose"], opening["signature"]) == ("repro", server_side.packed["signature"]["id"])


def test_shifted_lines_are_the_same_failure_and_another_error_is_different(laptop):
    laptop.edit("agent.py", "import httpx\n\n@", "import httpx\n\n\n\n@")
    (laptop.folder / "docs").mkdir()
    laptop.cli("repro", "../bug.repro", "--yes", cwd=laptop.folder / "docs", code=1)
    laptop.edit("agent.py", 'plan["seats"]', 'plan["chairs"]')
    result = laptop.json(*REPRO, code=2)
    assert (result["verdict"], result["found"]["type"]) == ("different", "KeyError")


def test_a_call_that_the_bundle_lacks_is_incomplete_and_never_made(laptop):
    laptop.edit("agent.py", 'return price // plan["seats"]', f'httpx.post("{laptop.world.url}/refunds", verify=False)')
    result = laptop.json(*REPRO, code=2)
    assert result["verdict"] == "incomplete" and "/refunds" in result["reason"]
    assert laptop.json(*REPRO, "--stub", "POST */refunds={}")["verdict"] == "passed"
    assert laptop.world.requests == []


def test_the_emitted_test_fails_until_the_fix(laptop):
    test = laptop.json(*REPRO, "--emit-test", code=1)["test"]
    laptop.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    assert "ZeroDivisionError" in laptop.run(sys.executable, "-m", "pytest", test, code=1).stdout
    laptop.edit("agent.py", *FIX)
    laptop.run(sys.executable, "-m", "pytest", test)


def test_an_imported_bundle_is_planned_and_forked_like_a_local_run(project, tmp_path):
    project.record(SHOP)
    assert project.json("pack", "last", "-o", tmp_path / "run.repro")["verdict"] == "passed"
    other = Project(tmp_path / "empty", project.world)
    imported = other.json("import", tmp_path / "run.repro")
    assert other.json("import", tmp_path / "run.repro")["runs"] == imported["runs"] == [other.load().id]
    fork = other.fork("--at", "1", "--result", '{"status": "lost", "cents": 499, "note": "x"}')
    assert [step.source for step in fork.steps] == ["changed", "confined", "reused", "reused"]
    assert len(project.world.ledger) == 1


def test_a_fork_travels_with_its_ancestors_and_packs_to_the_same_bytes(project, tmp_path):
    run = project.record(SHOP)
    fork = project.fork("--at", "1", "--result", '{"status": "delivered"}')
    data = archive.to_bytes(building.from_run(fork, verbatim=True))
    assert data == archive.to_bytes(building.from_run(project.load(fork.id), verbatim=True))
    other = Project(tmp_path / "other", project.world)
    moved = importing.import_bundle(archive.from_bytes(data), other.store, other.folder, keep_ids=True)
    assert [member.id for member in moved.lineage] == [fork.id, run.id]
    again = other.fork("--at", "1", "--result", '{"status": "lost", "cents": 499}', run=fork.id)
    assert again.status == "ok" and len(project.world.ledger) == 1


def test_a_recorded_command_with_a_bug_inside_its_tool(project):
    source = """
    @rr.tool(effect="read")
    def discount():
        return get("/orders/42")[os.environ.get("FIELD", "status")]

    def main():
        print(discount())
    """
    project.agent(source)
    project.env["FIELD"] = "discount"
    project.cli("record", "--", sys.executable, "agent.py", code=1)
    project.cli("pack", "last", "-o", "bug.repro", "--env", "FIELD")
    del project.env["FIELD"]
    assert "FIELD=discount" in project.cli(*REPRO, code=1).stdout
    project.edit("agent.py", '[os.environ.get("FIELD", "status")]', '.get("discount")')
    project.cli(*REPRO)
    assert len(project.world.requests) == 1


def test_a_tool_that_needs_what_was_not_captured_is_mocked_rather_than_called_fixed(project, tmp_path):
    source = """
    @rr.tool(effect="read")
    def read_sensor():
        if os.environ.get("SENSOR"):
            raise TimeoutError("the sensor is off")

    @rr.agent
    def main():
        read_sensor()
    """
    project.env["SENSOR"] = "off"
    project.record(source, code=1)
    del project.env["SENSOR"]
    assert project.json("pack", "last", "-o", "bug.repro")["verdict"] == "reproduced"
    project.edit("agent.py", "def main():", "def main():  # An edit that fixes nothing.")
    assert "Mocked: read_sensor" in project.cli(*REPRO, code=1).stdout
    project.cli(*REPRO, "--rerun", "read_sensor")


def test_the_self_check_names_the_field_whose_pseudonym_changed_the_outcome(project):
    source = """
    @rr.tool(effect="read")
    def customer():
        return json.loads(os.environ["CUSTOMER"])

    @rr.agent
    def main():
        assert not customer()["email"].endswith("@hollowmere.example")
    """
    project.env["CUSTOMER"] = json.dumps(PLANTED)
    project.record(source, code=1)
    done = project.cli("pack", "last", "-o", "bug.repro", code=1)
    assert "redaction changed the outcome: email." in done.stdout
    assert project.json("pack", "last", "-o", "bug.repro", "--keep", "email")["verdict"] == "reproduced"
    mocks = members((project.folder / "bug.repro").read_bytes())["mocks/calls.jsonl"].decode()
    assert PLANTED["email"] in mocks and PLANTED["card_number"] not in mocks


def test_a_run_with_no_program_packs_and_imports_but_is_incomplete(project):
    project.write("chat.json", '[{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]')
    project.cli("import", "chat.json")
    assert project.json("pack", "last", "-o", "bug.repro")["complete"] is False
    assert project.json(*REPRO, code=2)["verdict"] == "incomplete"
    [run] = project.json("import", "bug.repro")["runs"]
    assert [step.kind for step in project.load(run).steps] == ["model"]


def test_a_streaming_sdk_agent_reproduces_with_no_key_and_its_data_files_pseudonymised(project):
    source = """
    import openai

    @rr.agent(workspace=".")
    def main():
        client, customer = openai.OpenAI(), json.loads(Path("customer.json").read_text())
        messages = [{"role": "user", "content": f"Write to {customer['name']} <{customer['email']}>"}]
        for _ in range(2):
            stream = client.chat.completions.create(model="m", messages=messages, stream=True)
            said = "".join(chunk.choices[0].delta.content or "" for chunk in stream)
            messages.append({"role": "assistant", "content": said})
        raise ValueError(f"{customer['name']} was not thanked: {said}")
    """
    project.write("customer.json", json.dumps(PLANTED))
    project.world.brain = lambda request: f"Dear {PLANTED['name']}, we wrote to {PLANTED['email']}."
    project.record(source, code=1)
    project.cli("pack", "last", "-o", "bug.repro", "--no-self-check")
    assert b"quintanilla" not in b"".join(members((project.folder / "bug.repro").read_bytes()).values()).lower()
    del project.env["OPENAI_API_KEY"], project.env["OPENAI_BASE_URL"]
    (project.folder / "customer.json").unlink()
    result = project.json(*REPRO, code=1)
    assert (result["verdict"], result["divergence"], len(project.world.requests)) == ("reproduced", None, 2)


def test_the_variables_that_named_its_servers_travel_and_say_no_more_than_its_calls():
    calls = [
        {"k": "http", "args": {"url": "https://pay.example/v2/charges?id=1"}},
        {"k": "sql", "m": {"dialect": "postgres", "database": "shop"}},
    ]
    environment = {
        "PAY": "https://pay.example/v2/",
        "DATABASE_URL": "postgresql+psycopg://app:hunter2@db.internal:5433/shop?sslmode=require",
        "OTHER_PATH": "https://pay.example/v",
        "OTHER_HOST": "https://pay.ex",
        "OTHER_DATABASE": "postgres://db.internal/billing",
        "WITH_LOGIN": "https://me:hunter2@pay.example/v2",
    }
    assert addresses.address_variables(BundledRun({}, calls=calls), environment) == {
        "PAY": "https://pay.example/v2/",
        "DATABASE_URL": "postgresql+psycopg://localhost/shop",
    }


def test_a_setting_that_the_bundle_lacks_is_named_as_the_likely_cause(project):
    project.env["REGION"] = "eu"
    project.record("@rr.agent\ndef main(): return get('/' + os.environ['REGION'])['missing']", code=1)
    project.cli("pack", "last", "-o", "bug.repro", "--no-self-check")
    project.cli("pack", "last", "-o", "set.repro", "--no-self-check", "--env", "REGION")
    project.env |= {"REGION": "us", "WORLD": "http://laptop.invalid"}
    said = project.cli(*REPRO, code=2).stdout
    assert "--env NAME" in " ".join(said.split()) and "--stub" not in said
    assert project.json("repro", "set.repro", "--yes", code=1)["verdict"] == "reproduced"
    assert "REGION=eu" in project.cli("import", "set.repro").stderr
