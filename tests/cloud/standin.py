"""A loopback stand-in for GitHub's API, over a real bare repository.

A dispatch really runs the workflow's script steps, in a clean clone. The three actions are imitated.
"""

import base64
import io
import json
import os
import re
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import yaml
from nacl.public import PrivateKey, SealedBox

TOKEN = "stand-in-token-0123456789"
PREFIX = "/repos/team/shop"
WORKFLOW = "/actions/workflows/runopsy-replay.yml"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
        answer = self.server.answer(self.command, self.path, body, self.headers.get("authorization"))
        if answer is None:
            return
        status, content, headers = answer
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**headers, "content-length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = serve


class Server(ThreadingHTTPServer):
    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer, self.url = answer, f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()


class StandIn:
    def __init__(self, folder, env):
        self.folder, self.remote, self.env = folder, folder / "remote.git", env
        self.api, self.storage = Server(self.answer), Server(self.download)
        self.private, self.key, self.secrets = True, PrivateKey.generate(), {}
        self.runs, self.jobs, self.calls, self.artifacts, self.logs = [], [], [], {}, {}
        self.names_the_run = True
        """False: an older server, which refuses `return_run_details` and answers 204."""
        self.mode = "run"
        """Or `queue`: the job never starts; `cancel`: somebody cancels it; `drop`: no run appears."""
        self.installs = False
        """Whether a job runs its slow installing step, which finds everything installed here."""
        self.faults = []
        """Each (part of a path, whether the call takes effect, the answer given instead) is used once."""

    def stop(self):
        for job in self.jobs:
            job.join()
        for server in (self.api, self.storage):
            server.shutdown()
            server.server_close()

    def git(self, *words):
        return subprocess.run(
            ["git", "-C", self.remote, *words], check=True, capture_output=True, text=True
        ).stdout.strip()

    @property
    def branches(self):
        return self.git("branch", "--format=%(refname:short)").split()

    def download(self, method, path, body, authorization):
        return (400, {}, {}) if authorization else (200, self.artifacts[int(path[1:])], {})

    def answer(self, method, target, body, authorization):
        if authorization != f"Bearer {TOKEN}":
            return 401, {"message": f"Bad credentials {authorization}"}, {}
        parts = urlsplit(target)
        path = parts.path.removeprefix(PREFIX)
        self.calls.append((method, path))
        for fault in self.faults:
            if fault[0] in path:
                self.faults.remove(fault)
                if fault[1]:
                    self.route(path, parse_qs(parts.query), body)
                return fault[2]
        return self.route(path, parse_qs(parts.query), body)

    def route(self, path, query, body):
        number = int((re.findall(r"/(\d+)", path) or [0])[0])
        match re.sub(r"/\d+", "/N", path).replace(WORKFLOW, "").split("/")[1:]:
            case []:
                return 200, {"private": self.private, "default_branch": "main"}, {}
            case ["dispatches"]:
                return self.dispatch(body)
            case ["runs"] if "page" not in query:
                link = f'<{self.api.url}{PREFIX}{path}?page=2>; rel="next"'
                return 200, {"workflow_runs": [{"id": 0, "display_title": "runopsy replay another"}]}, {"link": link}
            case ["runs"]:
                return 200, {"workflow_runs": self.runs[::-1]}, {}
            case ["actions", "runs", "N"]:
                return 200, self.runs[number - 1], {}
            case ["actions", "runs", "N", "cancel"]:
                self.runs[number - 1].update(status="completed", conclusion="cancelled")
                return 202, {}, {}
            case ["actions", "runs", "N", "artifacts"]:
                return 200, {"artifacts": [{"id": number, "name": "runopsy-result"}] * (number in self.artifacts)}, {}
            case ["actions", "artifacts", "N", "zip"]:
                return 302, b"", {"location": f"{self.storage.url}/{number}"}
            case ["actions", "secrets", "public-key"]:
                return 200, {"key_id": "7", "key": base64.b64encode(bytes(self.key.public_key)).decode()}, {}
            case ["actions", "secrets", name] if body["key_id"] == "7":
                self.secrets[name] = SealedBox(self.key).decrypt(base64.b64decode(body["encrypted_value"])).decode()
                return 201, {}, {}
        return 404, {"message": "Not Found"}, {}

    def dispatch(self, body):
        if "return_run_details" in body and not self.names_the_run:
            return 422, {"message": 'Invalid request.\n\n"return_run_details" is not a permitted key.'}, {}
        if body["ref"] not in self.branches:
            return 422, {"message": f"No ref found for: {body['ref']}"}, {}
        if self.mode == "drop":
            return 204, b"", {}
        commit = self.git("rev-parse", body["ref"])
        workflow = yaml.safe_load(self.git("show", f"{commit}:.github/workflows/runopsy-replay.yml"))
        assert body["inputs"].keys() == workflow[True]["workflow_dispatch"]["inputs"].keys()
        number = len(self.runs) + 1
        run = {"id": number, "status": "queued", "conclusion": None, "run_attempt": 0, "head_sha": commit}
        run |= {"html_url": f"{self.api.url}/runs/{number}", "inputs": body["inputs"], "workflow": workflow}
        run["display_title"] = workflow["run-name"].replace("${{ inputs.id }}", body["inputs"]["id"])
        self.runs.append(run)
        if self.mode == "cancel":
            run.update(status="completed", conclusion="cancelled")
        elif self.mode == "run":
            self.jobs.append(threading.Thread(target=self.execute, args=(run,)))
            self.jobs[-1].start()
        return (200, {"workflow_run_id": number}, {}) if self.names_the_run else (204, b"", {})

    def execute(self, run):
        run.update(status="in_progress", run_attempt=run["run_attempt"] + 1)
        self.artifacts.pop(run["id"], None)
        temp = self.folder / f"job-{run['id']}-{run['run_attempt']}"
        (clone := temp / "clone").mkdir(parents=True)
        (temp / "event.json").write_text(json.dumps({"inputs": run["inputs"]}))
        env = {**self.env, "GITHUB_EVENT_PATH": str(temp / "event.json"), "GITHUB_RUN_ATTEMPT": str(run["run_attempt"])}
        env |= {"PIP_NO_INDEX": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        env["PATH"] = f"{os.path.dirname(sys.executable)}:{env['PATH']}"
        context = {"runner.temp": str(temp), **{f"secrets.{name}": value for name, value in self.secrets.items()}}

        def fill(text):
            return re.sub(r"\$\{\{ (.*?) \}\}", lambda match: context.get(match[1], ""), text)

        log, failed = [], False
        for step in run["workflow"]["jobs"]["replay"]["steps"]:
            # This is no GitHub-hosted machine, so the step that sets one up is skipped.
            if not {None: not failed, "${{ !cancelled() }}": True}.get(step.get("if")):
                continue
            if step.get("name") == "Install the project's dependencies" and not self.installs:
                continue
            action, script = step.get("uses", "").partition("@")[0], step.get("run")
            if action == "actions/checkout":
                script = f"git init -q && git fetch -q '{self.remote}' {run['head_sha']} && git checkout -q FETCH_HEAD"
            elif action == "actions/upload-artifact" and (result := Path(fill(step["with"]["path"]))).exists():
                with zipfile.ZipFile(archive := io.BytesIO(), "w") as files:
                    files.write(result, result.name)
                self.artifacts[run["id"]] = archive.getvalue()
            if script:
                own = {name: fill(value) for name, value in step.get("env", {}).items()}
                folder = clone / step.get("working-directory", ".")
                done = subprocess.run(
                    ["bash", "-ec", script], cwd=folder, env=env | own, capture_output=True, text=True
                )
                log.append(done.stdout + done.stderr)
                failed = bool(done.returncode)
        self.logs[run["id"]] = "".join(log)
        run.update(status="completed", conclusion="failure" if failed else "success")
