import gzip
import itertools
import json

from hypothesis import given
from hypothesis import strategies as st

from runopsy_core.secrets.redaction import Redactor
from tests.support.project import stored_bytes

# Made up, and put together here so that no scanner takes this file for a leak.
TAIL = "Zq7Lm2Xv9Rt4Kp8Wn3Hs6Bd1"
SECRETS = {
    "bearer": f"opaque{TAIL}",
    "cookie": f"crumb{TAIL[::-1]}",
    "set_cookie": f"baked{TAIL[3:]}x",
    "variable": "plain-looking-value",
    "dotenv": "loaded-by-the-program",
    "openai": "sk-" + f"proj-A{TAIL[:20]}",
    "aws": "AKIA" + "QWERTYUIOP123456",
    "github": "ghp_" + f"B{TAIL[2:]}{TAIL[:13]}",
    "jwt": "eyJ" + f"hbGciOiJIUzI1.eyJzdWIiOiIx.C{TAIL[4:]}",
    "pem": "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC",
    "url_password": "hunter2-in-a-url",
    "query": "queryvalue-1234567",
    "field": "correct horse 9 battery",
    "own_rule": "ACME-123456",
}
AGENT = """
import httpx, openai
S = json.loads(Path("../secrets.json").read_text())
os.environ["SERVICE_TOKEN"] = Path(".env").read_text().partition("=")[2]

@rr.tool(effect="write")
def login(password, note):
    Path("notes.txt").write_text(S["github"])
    key = "-----BEGIN " + "PRIVATE KEY-----"
    return [f"{key}\\n{S['pem']}\\n{key.replace('BEGIN', 'END')}", f"postgres://me:{S['url_password']}@db/x", S["own_rule"]]

@rr.tool(effect="read")
def fail(): raise ValueError(f"bad {os.environ['DATABASE_PASSWORD']} {os.environ['SERVICE_TOKEN']}")

def main():
    headers = {"aUtHoRiZaTiOn": f"Bearer {S['bearer']}", "COOKIE": f"id={S['cookie']}"}
    reply = httpx.get(f"{URL}/zipped?api_key={S['query']}", headers=headers)
    assert "RUNOPSY_FORK" in os.environ or reply.cookies["session"] == S["set_cookie"]
    chunks = openai.OpenAI().chat.completions.create(model="m", messages=[], stream=True)
    said = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    print(login(S["field"], [said, reply.json()]), os.environ["SERVICE_TOKEN"], S["cookie"])
    try:
        fail()
    except ValueError as error:
        post("/report", error=str(error))
"""


def test_planted_secrets_appear_nowhere(project):
    project.write("../secrets.json", json.dumps(SECRETS))
    project.write(".env", f"SERVICE_TOKEN={SECRETS['dotenv']}")
    project.write("config.py", f"KEY = '{SECRETS['aws']}'")
    project.write("runopsy.toml", "[redact]\npatterns = ['ACME-\\d+']")
    for words in (("init", "-q"), ("add", "config.py"), ("commit", "-qm", "first")):
        project.git(*words)
    project.env["DATABASE_PASSWORD"] = SECRETS["variable"]
    project.world.brain = lambda request: f"The key is {SECRETS['openai']}."
    body = gzip.compress(json.dumps({"jwt": SECRETS["jwt"], "echo": SECRETS["bearer"]}).encode())
    headers = {"Content-Encoding": "gzip", "sEt-CoOkIe": f"session={SECRETS['set_cookie']}; HttpOnly"}
    project.world.routes["/zipped"] = lambda handler: handler.reply(body, headers=headers)
    project.agent(AGENT)
    project.cli("record", "--", "python", "agent.py")
    run = project.load()
    assert project.json("verify", run.id)["status"] == "ok"
    fork = project.fork("--at", "1")
    assert (fork.status, (fork.workspace / "config.py").read_text()) == ("ok", "KEY = '[REDACTED]**********'")
    printed = []
    for value, shown in ((None, '"[REDACTED]" -> null'), ("a replacement 9", "(a new secret)")):
        change = json.dumps({"password": value})
        printed.append(project.cli("plan", run.id, "--at", "3", "--args", change, "-o", "../plan.json").stdout)
        assert shown in printed[-1]
    printed.append(project.cli("show", SECRETS["openai"], code=2).stderr)
    everything = (
        stored_bytes(project.store.path)
        + (project.folder.parent / "plan.json").read_bytes()
        + "".join(printed).encode()
    )
    assert [
        kind
        for kind, secret in {**SECRETS, "new": "a replacement 9"}.items()
        if secret.lower().encode() in everything.lower()
    ] == []
    assert run.steps[1].result["text"].count("REDACTED") == 1
    assert TAIL[5:10] not in run.steps[1].result["text"]
    assert not list(fork.workspace.glob(f".git/objects/*/{project.git('rev-parse', 'HEAD:config.py')[2:]}"))


@given(st.text("ab \n", max_size=9), st.lists(st.integers(0, 50), max_size=6))
def test_a_secret_is_found_wherever_the_chunks_are_cut(before, cuts):
    text = f"{before} {SECRETS['openai']} end"
    places = [0, *sorted(cuts), len(text) + 50]
    redacted = Redactor().pieces([text[a:b] for a, b in itertools.pairwise(places)])
    assert "".join(redacted) == f"{before} [REDACTED] end" == Redactor().text("".join(redacted))


def test_ordinary_text_is_left_alone():
    tree = {
        "next_token": "abc",
        "max_tokens": 5,
        "token": "word",
        "key": "name",
        "text": "task-list-of-the-week-and-more",
    }
    assert Redactor().tree(tree) == tree
