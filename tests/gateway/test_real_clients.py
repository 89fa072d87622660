"""Real clients meet awkward servers. Unrecorded, recorded and replayed they do the same, or a gap says why not."""

import gzip
import re
import shlex
import shutil
import socket
import socketserver
import ssl
import struct
import sys
import threading
import time

import pytest
import trustme

from tests.support.world import World

FETCH = "fetch(process.argv[1]).then(r => r.text()).then(console.log, e => console.log(e.cause?.code))"
HTTP = """const url = process.argv[1], client = require(url.split(":")[0]), fail = e => console.log(e.code);
client.get(url, {agent: new client.Agent()}, r => r.on("error", fail).on("data", d => console.log(r.statusCode, `${d}`))).on("error", fail)"""
URLLIB = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())"
CLIENTS = {
    "curl": "curl -sL --compressed",
    "wget": "wget -q -t1 -O-",
    "git": "git ls-remote",
    "fetch": f"node -e {shlex.quote(FETCH)}",
    "http": f"node -e {shlex.quote(HTTP)}",
    "python": f"{sys.executable} -Ic {shlex.quote(URLLIB)}",
    "pip": "pip index versions shop --no-cache-dir --disable-pip-version-check --retries 0 --index-url",
    "npm": "npm view shop version --no-update-notifier --fetch-retries 0 --cache $(mktemp -d) --registry",
}
PAGES = {
    "git": (b"1" * 40 + b"\trefs/heads/main\n", "text/plain"),
    "pip": (b'<a href="shop-1.5.tar.gz">shop-1.5.tar.gz</a>', "text/html"),
    "npm": (b'{"name":"shop","dist-tags":{"latest":"1.5.0"},"versions":{"1.5.0":{"version":"1.5.0"}}}', "text/json"),
}
SLOW_TO_START = ("pip", "npm")
"""`tests/agents` has these."""


def tls(issuer, *, asks_for_certificate=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer.issue_cert("127.0.0.1").configure_cert(context)
    if asks_for_certificate:
        issuer.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


class EveryPath:
    def __init__(self, route):
        self.route = route

    def __contains__(self, path):
        return True

    def __getitem__(self, path):
        return self.route


def behaviours(body, kind):
    def page(handler):
        is_head = handler.path.endswith("/HEAD")  # git asks for it.
        handler.reply(b"ref: refs/heads/main\n" if is_head else body, headers={"Content-Type": kind})

    def redirect(handler):
        moved = {"Location": f"/moved{handler.path}"}
        return page(handler) if "/moved" in handler.path else handler.reply(b"moved", 302, moved)

    def compress(handler):
        if "gzip" not in handler.headers.get("Accept-Encoding", ""):
            return page(handler)
        return handler.reply(gzip.compress(body), headers={"Content-Type": kind, "Content-Encoding": "gzip"})

    def reset(handler):
        handler.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.close(handler.connection.detach())

    def hang_up(handler):
        handler.close_connection = True

    def cut_short(handler):
        handler.reply(body, headers={"Content-Type": kind, "Content-Length": len(body) + 9})
        hang_up(handler)

    return {
        "slow": lambda handler: (time.sleep(0.1), page(handler)),
        "redirecting": redirect,
        "compressing": compress,
        "resetting": reset,
        "hanging up": hang_up,
        "cutting short": cut_short,
        "trusted": page,
        "down": page,
        "untrusted": page,
    }


@pytest.fixture
def start():
    started = []

    def start_server(route, context=None):
        started.append(server := World(context))
        server.routes, server.heard = EveryPath(route), []
        server.url = server.url.replace("http", "https") if context else server.url
        server.on_request = lambda handler: server.heard.append((handler.requestline, _end_to_end(handler.headers)))
        return server

    yield start_server
    for server in started:
        server.stop()


def _end_to_end(headers):
    return sorted((name, value) for name, value in headers.items() if "connection" not in name.lower())


def by_case(output):
    return dict(re.findall(r"(?s)<(.+?)>\n(.*?exit \d+)\n", output))


@pytest.mark.parametrize("client", [name for name in CLIENTS if name not in SLOW_TO_START])
def test_a_client_does_the_same_or_a_gap_says_why(outsider, tmp_path, start, client):
    compare(client, outsider, tmp_path, start)


def compare(client, outsider, tmp_path, start):
    if not shutil.which(CLIENTS[client].split()[0]):
        pytest.skip(f"{client} is not installed")
    company = trustme.CA()
    company.cert_pem.write_to_path(trusted := str(tmp_path / "company.pem"))
    outsider.env = {
        name: value for name, value in outsider.env.items() if not re.search("(?i)cert|cafile|cainfo|ca_bundle", name)
    }
    outsider.env |= dict.fromkeys(("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"), trusted)
    (tmp_path / "home/.wgetrc").write_text(f"ca_certificate = {trusted}\n")
    (tmp_path / "home/.npmrc").write_text(f"cafile={trusted}\n")
    (tmp_path / "home/.gitconfig").write_text(f"[http]\n\tsslCAInfo = {trusted}\n")
    contexts = {"trusted": tls(company), "untrusted": tls(trustme.CA())}
    routes = behaviours(*PAGES.get(client, (b"page", "text/plain")))
    servers = {name: start(route, contexts.get(name)) for name, route in routes.items()}
    servers["down"].stop()
    lines = [f"echo '<{name}>'; {CLIENTS[client]} {it.url}/a 2>/dev/null; echo exit $?" for name, it in servers.items()]
    lines.insert(-1, "curl -s $WORLD/last")
    outsider.write("clients.sh", "\n".join(lines))

    def heard():
        taken = {name: server.heard[:] for name, server in servers.items()}
        for server in servers.values():
            server.heard.clear()
        return taken

    plain, plain_requests = by_case(outsider.run("bash", "clients.sh").stdout), heard()
    assert plain["slow"] == plain["trusted"] != plain["down"]
    recorded = by_case(outsider.cli("record", "--gateway", "--", "bash", "clients.sh").stdout)
    run = outsider.load()
    explained = {name for name, it in servers.items() if any(f":{it.server_port}" in gap.why for gap in run.gaps)}
    assert explained == {"down", "untrusted"}
    assert {**recorded, "down": ""} == {**plain, "down": ""}
    assert recorded["down"] != plain["slow"]
    assert recorded["down"].endswith("exit 0") == plain["down"].endswith("exit 0")
    assert heard() == plain_requests

    fork = outsider.fork("--at", run.steps[-1].index, code=3)
    assert f":{servers['untrusted'].server_port}" in fork.stop["reason"]
    assert {**by_case(fork.output), "untrusted": ""} == {**recorded, "untrusted": ""}
    assert not any(heard().values())


def test_what_cannot_be_read_passes_untouched_and_is_a_gap(outsider, start):
    company = trustme.CA()
    company.cert_pem.write_to_path(str(outsider.folder / "company.pem"))
    company.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(str(outsider.folder / "client.pem"))
    outsider.env["CURL_CA_BUNDLE"] = str(outsider.folder / "company.pem")

    def upgrade(handler):
        handler.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n")
        handler.wfile.write(handler.rfile.readline().upper())
        handler.close_connection = True

    def page(handler):
        handler.reply(b"page\n")

    servers = [start(page, tls(trustme.CA())), start(page, tls(company, asks_for_certificate=True))]
    servers += [start(page, tls(company)), start(upgrade), start(page), start(page)]
    servers.append(start(lambda handler: time.sleep(0.4) or page(handler)))
    private, mutual, named, upgrading, raw, lasting, slow = servers
    script = f"""
        curl -sk {private.url}; curl -s --cert client.pem {mutual.url}; curl -s --cacert company.pem {named.url}
        node -e 'http.get("{upgrading.url}", {{headers: {{connection: "upgrade", upgrade: "tcp"}}}}).on("upgrade", (_, line) => {{ line.write("hello\\n"); line.pipe(process.stdout) }})'
        node -e 'net.connect({raw.server_port}, "127.0.0.1").end("GET /\\r\\n\\r\\n").pipe(process.stdout)'
        curl -s -m 0.1 {slow.url}; echo $?
        exec 3<>/dev/tcp/127.0.0.1/{lasting.server_port}; sleep 1.2
    """
    assert outsider.cli("record", "--", "bash", "-c", script).stdout == "page\npage\npage\nHELLO\npage\n28\n"
    reasons = ["cannot verify", "client certificate", "its own", "upgraded", "avoided", "avoided", "given up"]
    gaps = [gap.why for gap in outsider.load().gaps]
    for server, reason in zip(servers, reasons, strict=True):
        assert any(f":{server.server_port}" in gap and reason in gap for gap in gaps), (reason, gaps)


def test_the_users_socks_proxy_and_its_exceptions_hold(outsider, world):
    class Socks(socketserver.StreamRequestHandler):
        def handle(self):
            self.rfile.read(self.rfile.read(2)[1])
            self.wfile.write(b"\5\0")
            name = self.rfile.read(self.rfile.read(5)[4] + 2)[:-2]
            self.wfile.write(b"\5\0\0\1" + bytes(6))
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + name)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        outsider.env |= {"ALL_PROXY": f"socks5h://127.0.0.1:{proxy.server_address[1]}", "no_proxy": "127.0.0.0/8"}
        done = outsider.cli("record", "--", "curl", "-s", "http://my_shop.test/", f"{world.url}/orders/42")
        proxy.shutdown()
    assert (done.stdout, len(outsider.load().steps)) == ('my_shop.test{"status": "lost"}', 2)


def test_a_loop_that_waits_for_the_runs_own_server_waits_and_verifies(outsider):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    script = f"""node -e 'setTimeout(() => http.createServer((q, r) => r.end("up")).listen({port}, "127.0.0.1"), 300)' &
        until curl -s http://127.0.0.1:{port}/; do sleep 0.1; done; kill $!; curl -s $WORLD/orders/42"""
    assert outsider.cli("record", "--", "bash", "-c", script).stdout == 'up{"status": "lost"}'
    assert outsider.json("verify", "last")["status"] == "ok"


PAYMENTS = {
    "an agent of its own": 'http.request(url, {method: "POST", agent: new http.Agent()}, r => r.resume()).end("500");',
    "a dispatcher of its own": """new Headers();
        const dispatcher = new globalThis[Symbol.for("undici.globalDispatcher.1")].constructor();
        await fetch(url, {method: "POST", body: "500", dispatcher});""",
}


@pytest.mark.parametrize("payment", PAYMENTS)
def test_a_payment_from_node_is_a_step_however_it_is_sent(outsider, world, payment):
    outsider.write("agent.mjs", f'import http from "node:http"; const url = "{world.url}/pay"; {PAYMENTS[payment]}')
    outsider.cli("record", "--", "node", "agent.mjs")
    run = outsider.load()
    assert ([step.name[-4:] for step in run.steps], run.gaps) == (["/pay"], [])
    assert outsider.json("verify", run.id)["status"] == "ok"
    outsider.edit("agent.mjs", '"500"', '"900"')
    assert outsider.json("verify", run.id, code=1)["status"] == "diverged"
    assert world.ledger == [("/pay", b"500")]


def test_node_avoids_a_proxy_that_it_would_not_have_used(outsider, world, start):
    proxy = start(lambda handler: handler.reply(b"by proxy"))
    outsider.env["http_proxy"] = proxy.url
    done = outsider.cli("record", "--", "node", "-e", FETCH, f"{world.url}/orders/42")
    assert (done.stdout, proxy.heard, len(outsider.load().steps)) == ('{"status": "lost"}\n', [], 1)


def test_a_base_url_with_a_private_certificate_stays_the_programs_own(outsider, start):
    outsider.env["OPENAI_BASE_URL"] = start(lambda handler: handler.reply(b"page"), tls(trustme.CA())).url
    assert outsider.cli("record", "--", "sh", "-c", "curl -sk $OPENAI_BASE_URL/models").stdout == "page"
    assert "cannot verify" in outsider.load().gaps[0].why


def test_a_node_with_few_permissions_is_recorded(outsider, world):
    flag = "--permission" if "  --permission" in outsider.run("node", "--help").stdout else "--experimental-permission"
    outsider.write("agent.mjs", f'console.log((await fetch("{world.url}/orders/42")).status)')
    done = outsider.cli("record", "--", "node", flag, f"--allow-fs-read={outsider.folder}/", "agent.mjs")
    assert (done.stdout, len(outsider.load().steps)) == ("200\n", 1)


def test_a_shell_agent_with_a_python_filter_gets_the_gateway_and_a_python_wrapper_a_gap(outsider, world):
    outsider.write("agent.sh", "curl -s -d 500 $WORLD/pay | python -m json.tool")
    outsider.cli("record", "--", "bash", "agent.sh")
    assert [step.name[-4:] for step in outsider.load().steps] == ["/pay"]
    outsider.write("show.py", "print(input())")
    outsider.write("agent.sh", "curl -s -d 500 $WORLD/pay | python show.py")
    assert "only `record --gateway` sees" in outsider.cli("record", "--", "bash", "agent.sh").stderr
