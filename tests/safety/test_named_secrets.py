"""Secrets that only their name, or a later use, gives away; and the ordinary text that must not be taken for them."""

import json

import pytest

from runopsy_core.secrets import catalogue
from runopsy_core.secrets.names import is_secret_variable
from runopsy_core.secrets.redaction import Redactor
from runopsy_core.store.runs import Store
from runopsy_core.values.encoding import encode
from tests.support.project import stored_bytes

RANDOM, TYPED = "Dm7x9Lq04Pw2RtK4v", "hunter2-blue"
ANY_PASSWORD = [
    "app --password=@ --verbose",
    "app --api-key @",
    "['app', '--client-secret', '@']",
    "curl -s -H 'X-API-Key: @' http://shop",
    "curl -su ada:@ http://shop",
    "app --token \\\n  @",
    "get(url, auth=('ada', '@'))",
    "Driver={x};Pwd={@};",
    "mysql -u root -p@ shop",
    "sshpass -p @ ssh -p 2222 shop",
    "docker login -u ada -p @",
    "PGPASSWORD=@ psql",
    'export DB_PASS="@"',
    "host=db user=ada password=@ sslmode=require",
    "Server=db;Uid=ada;Pwd=@;",
    "jdbc:sqlserver://db;user=ada;password=@;encrypt=true",
    "user=ada&password=@&user=bob",
    "ValueError(\"bad {'password': '@'}\")",
    "Settings(user='ada', password='@')",
    json.dumps(json.dumps({"db": {"password": "@"}})),
    "db:\n  password: @\n",
    "[db]\npassword = @\n",
    "spring.datasource.password=@\n",
    "- name: DB_PASSWORD\n  value: @\n",
    '<wsse:Password Type="text">@</wsse:Password>',
    "<apiKey><![CDATA[@]]></apiKey>",
    '<add key="ApiKey" value="@"/>',
    '<login password="@"/>',
    '--B\r\nContent-Disposition: form-data; name="password"\r\nContent-Type: text/plain\r\n\r\n@\r\n--B--',
    "CREATE USER ada WITH PASSWORD '@'",
    "CREATE USER ada IDENTIFIED BY '@'",
]
ONLY_RANDOM = [
    "AccountName=shop;AccountKey=@;",
    "github_token: @",
    "app --token @",
    "machine shop login ada password @",
    "my password is @",
    "[('X-API-Key', '@')]",
    "{'Authorization': 'Token @'}",
    "curl -H 'Cookie: sid=@' http://shop",
]
ORDINARY = [
    "def log_in(user: str, password: str, api_key: str | None = None): ...",
    "connect(host=host, password=password, api_key=args.api_key2, secret=base64.b64decode(raw))",
    "password = os.environ['DB_PASSWORD']\ntoken = tokens[0]\nprivate_key: Ed25519PrivateKey\n",
    "export OPENAI_API_KEY=your-api-key; app --password=$PASSWORD --api-key <key> --secret ${S3_SECRET}",
    "Use --password to set one. The password is 12 characters long, and the secret: nobody reads it.",
    "{'password': 'Enter your password', 'max_tokens': '100000'}; SELECT password, address2 FROM users",
    f"next_page_token={RANDOM} idempotency_key={RANDOM} cache_key = '{RANDOM}' public_key: {RANDOM}",
    "PWD=/home/ada1 password_file=/run/db1 mkdir -p build2 && ssh -p 2222 git@shop",
    "<password>${env.PASSWORD}</password> Type <password> and then <b>Enter</b>",
    "commit 9fceb02d0ae598e95dc970b74767f19372d61af8 call_Ab3dEf6hIj9kLm2nOp5qRs8t",
]


@pytest.mark.parametrize(
    ("form", "secret"),
    [(form, RANDOM) for form in ANY_PASSWORD + ONLY_RANDOM] + [(form, TYPED) for form in ANY_PASSWORD],
)
def test_only_the_value_is_redacted(form, secret):
    redacted = form.replace("@", "[REDACTED]")
    assert Redactor().text(form.replace("@", secret)) == redacted == Redactor().text(redacted)


@pytest.mark.parametrize("text", ORDINARY)
def test_code_and_prose_are_left_alone(text):
    assert (Redactor().text(text), Redactor().file(text.encode())) == (text, text.encode())


@pytest.mark.parametrize(
    "value",
    [
        lambda s: ["app", "x" * 9000, "--password", s],
        lambda s: ["curl", "-u", f"ada:{s}", "x" * 200],
        lambda s: [(b"x-api-key", s.encode())],
        lambda s: {1: "a", "password": s},
        lambda s: {"Name": "DB_PASSWORD", "Value": s, "more": "x" * 200},
        lambda s: {"smtp_pass": s},
        lambda s: {"sql": "insert into u (name, password) values (lower('?'), ?)", "params": [s]},
        lambda s: {"sql": "insert into u (a, password) values (?, ?), (?, ?)", "many": [["kept-1", "", "kept-2", s]]},
        lambda s: {"sql": "update u set password = $2 where id = $1", "params": ["kept-1", s]},
        lambda s: {"sql": "select 1 from u where password = :p", "params": {"p": s}},
        lambda s: {"sql": f"insert into u (name, password) values ('kept-1', '{s}')"},
    ],
)
def test_a_neighbour_names_the_secret(tmp_path, value):
    writer = Store(tmp_path).create_run("agent", Redactor())
    writer.end("ok", output=encode(value(TYPED)))
    assert TYPED.encode() not in stored_bytes(tmp_path)
    writer.close()
    stored = json.dumps(Store(tmp_path).load(writer.id).output)
    assert (stored.count("[REDACTED]"), stored.count("kept-")) == (1, str(value("")).count("kept-"))


def test_the_librarys_formats_are_found_without_importing_it(project):
    assert catalogue.key_formats().pattern.count("|") > 15
    keys = ["glrt-" + RANDOM * 2, "123456789:" + RANDOM * 2 + "x", "sq0csp-" + (RANDOM * 3)[:43]]
    check = "import sys; from runopsy_core.secrets.redaction import Redactor as R; print(R().text(sys.argv[1]), 'detect_secrets' in sys.modules)"
    assert (
        project.run("python", "-c", check, " or ".join(keys)).stdout == "[REDACTED] or [REDACTED] or [REDACTED] False\n"
    )


@pytest.mark.timeout(20)
@pytest.mark.parametrize("word", ["password=", "mysql", "<password>", "curl "])
def test_a_text_made_of_names_takes_no_longer_than_others(word):
    assert Redactor().text(word * 50_000 + f"\n--password={TYPED}").endswith("--password=[REDACTED]")


def test_variables_are_known_by_name():
    assert all(map(is_secret_variable, ["OPENAI_API_KEY_2", "MYSQL_PWD", "API_KEY2", "GPG_PASSPHRASE"]))
    assert not any(map(is_secret_variable, ["PWD", "OLDPWD", "GIT_CONFIG_KEY_0", "TOKEN_URL_2"]))


RETURNED_FIRST = """
import httpx

@rr.tool(effect="read")
def fetch():
    first, second = Path("../outside").read_text().split()
    return {"short": first, "long": ["line\\n" * 2000 + second]}

def main():
    got = fetch()
    typed = input("API key: ")
    print(got["short"], typed, sys.argv[2])
    httpx.get(URL + "/orders/42", headers={"Authorization": "Bearer " + got["short"], "X-Api-Key": got["long"][0][10000:]})
"""


def test_a_token_that_was_stored_before_its_first_use_is_taken_out(project):
    secrets = [f"{RANDOM}{number}" for number in range(6)]
    project.write("../outside", " ".join(secrets[:2]))
    project.write("config.json", json.dumps({"api_key": secrets[2]}))
    project.write("config.yaml", f"password: {secrets[3]}\n")
    project.agent(RETURNED_FIRST)
    project.cli("record", "--", "python", "agent.py", "--api-key", secrets[4], input=f"{secrets[5]}\n")
    run, stored = project.load(), stored_bytes(project.store.path)
    assert [secret for secret in secrets if secret.encode() in stored] == []
    assert run.step(1).result == {"short": "[REDACTED]", "long": ["line\n" * 2000 + "[REDACTED]"]}
    assert run.gaps == [] and run.step(1).facts["redacted"] and project.json("check")["ok"]
    assert project.json("verify", run.id)["status"] == "ok"


def test_diff_names_a_changed_secret_and_shows_neither(project):
    source = """
        @rr.tool(effect="read")
        def get_profile(user, password): return user

        @rr.agent()
        def main(): get_profile("ada", Path("../typed").read_text())
    """
    runs = []
    for password in (RANDOM, RANDOM, TYPED):
        project.write("../typed", password)
        runs.append(project.record(source).id)
    assert project.json("diff", *runs[:2])["first_difference"] is None
    assert project.json("diff", *runs[1:])["steps"][0]["detail"] == "args.password: a secret -> another secret"
    assert project.json("verify", runs[0])["status"] == "ok"
    fork = project.fork("--at", "1", "--args", '{"password": "another-1"}', run=runs[0])
    assert project.json("diff", fork.id)["steps"][0]["field"] == "args.password"


SIGNED_IN = """
import httpx

@rr.tool(effect="read")
def get_id(): return 42

@rr.agent()
def main():
    client = httpx.Client(base_url=URL)
    token = client.post("/sign-in").json()["access_token"]
    {forget}
    client.request("GET", f"/orders/{{get_id()}}", {how})
"""


@pytest.mark.parametrize(
    ("how", "place"),
    [
        ("headers={'X-Session': token}", "its header x-session"),
        ("auth=('ada', token)", "its header authorization"),
        ("", "its header cookie"),
        ("params={'t': token}", "its URL"),
        ("json={'t': token}", "its body"),
    ],
)
def test_a_live_read_that_would_send_a_placeholder_is_held(project, how, place):
    cookie = {"Set-Cookie": f"sid={RANDOM}x"}
    project.world.routes["/sign-in"] = lambda handler: handler.reply({"access_token": RANDOM}, headers=cookie)
    reads = []
    project.world.routes["/orders/42"] = lambda handler: (reads.append(1), handler.reply({}))
    project.record(SIGNED_IN.format(how=how, forget="client.cookies.clear()" if how else ""))
    fork = project.fork("--at", "2", "--live", "GET *", code=3)
    assert (fork.status, len(reads)) == ("held", 1) and f"{place} holds a placeholder" in fork.stop["reason"]


def test_a_run_that_older_rules_stored_still_verifies(project):
    source = f"""
        from runopsy_core.secrets import assignments
        from runopsy_core.secrets import shapes
        if "OLD_RULES" in os.environ:
            assignments.find = shapes._catalogued = lambda *args, **options: ()

        @rr.tool(effect="external")
        def run(command, password): return "ran"

        @rr.agent()
        def main():
            run("app --password={RANDOM}", "two words")
            post("/bot123456789:{RANDOM * 2}x/send")
    """
    project.env["OLD_RULES"] = "1"
    run = project.record(source)
    del project.env["OLD_RULES"]
    assert RANDOM in run.step(1).args["command"] and RANDOM in run.step(2).name
    assert project.json("verify", run.id)["status"] == "ok"
