"""What is public stays for ever. A name is added here, in `__all__` and in the docs, and never taken away."""

import importlib
import re

import runopsy_core
import runopsy_replay as rr
from runopsy_adapter.frameworks import ADAPTERS
from runopsy_replay.conformance import Conformance
from tests.support.project import REPOSITORY, SHOP

PUBLIC = {
    "runopsy_replay": "Approval Args BlamePlan BlameReport Capture CaptureASGI CaptureWSGI Code Diff Error "
    "ExperimentPlan ExperimentReport ExportResult File ImportResult Message Model PackResult Plan Refused "
    "ReplayResult ReproResult Resample Result Run RunRow RunopsyError Step System TakeResult Verdict Verification agent "
    "blame classify classify_command diff execute experiment export import_runs load pack plan replay repro runs tag "
    "take tool verify",
    "runopsy_replay.conformance": "Conformance",
    "runopsy_adapter": "acall_tool call_tool describe_tool",
    "runopsy_adapter.frameworks.langchain": "middleware",
    "runopsy_adapter.frameworks.mcp": "middleware",
    "runopsy_adapter.frameworks.openai_agents": "attach",
    "runopsy_adapter.frameworks.pydantic_ai": "capability",
    "runopsy_adapter.frameworks.smolagents": "attach",
}
DOCS = REPOSITORY / "docs"


def test_each_module_offers_just_its_promised_names():
    for name in (*PUBLIC, *ADAPTERS.values(), runopsy_core.__name__):
        module = importlib.import_module(name)
        assert sorted(getattr(module, "__all__", [])) == PUBLIC.get(name, "").split(), name
        assert all(callable(getattr(module, public)) for public in PUBLIC.get(name, "").split())


def test_the_docs_import_every_hook_and_nothing_private():
    text = "".join(page.read_text() for page in (REPOSITORY / "README.md", *DOCS.rglob("*.md")))
    lines = re.findall(r"^from (runopsy_\S+) import (.+)", text, re.MULTILINE)
    imported = {(module, name) for module, names in lines for name in names.split(", ")}
    promised = {(module, name) for module, names in PUBLIC.items() for name in names.split()}
    assert {pair for pair in promised if ".frameworks." in pair[0]} <= imported <= promised
    assert set(re.findall(r"\brr\.(\w+)", text)) <= set(rr.__all__)


def test_the_documented_attributes_exist(here):
    run = here.record(SHOP)
    for kind, value in {"Run": run, "Step": run.step(1), "Plan": rr.plan(run, 1)}.items():
        row = re.search(rf"^\| `rr\.{kind}` \|(.*)", (DOCS / "reference.md").read_text(), re.MULTILINE)[1]
        assert set(re.findall(r"`(\w+)[`(]", row)) <= set(dir(value)), kind
    page = (DOCS / "frameworks/writing-an-adapter.md").read_text()
    assert set(re.findall(r"check_\w+", page)) == {name for name in vars(Conformance) if name[0] != "_"}
