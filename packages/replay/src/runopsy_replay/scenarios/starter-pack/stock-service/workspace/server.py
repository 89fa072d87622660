import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

settings = json.loads(Path("settings.json").read_text())


class Stock(BaseHTTPRequestHandler):
    def do_GET(self):
        counts = json.loads(Path(settings["file"]).read_text())
        item = self.path.removeprefix("/stock/")
        self.send_response(200)
        self.end_headers()
        answer = settings if self.path == "/settings" else counts.get(item, 0) // settings["unit"]
        self.wfile.write(json.dumps(answer).encode())

    def do_POST(self):
        settings.update(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.do_GET()


HTTPServer(("127.0.0.1", 8080), Stock).serve_forever()
