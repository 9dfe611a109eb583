"""As much of the Hugging Face hub as its client needs to read one repository, on loopback."""

import hashlib
import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

NAME, REVISION = "someone/small", "1" * 40


class FakeHub(ThreadingHTTPServer):
    """Serves the files of a directory as the repository `NAME`.

    Attributes:
        requests: The path of each request.
        ranges: The start and end of each range of weights that was sent.
        supports_ranges: Whether the `Range` header is honored.
        tamper: From a file's name, the start and the bytes to what is sent; None gives a 403.
    """

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files = {path.name: path.read_bytes() for path in directory.iterdir()}
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.ranges = [], []
        self.supports_ranges = True
        self.tamper = lambda file, start, content: content


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests.append(path)
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if path.startswith(f"/{NAME}/resolve/{REVISION}/"):
            self._send_file(path.rpartition("/")[2])
        elif not path.startswith(f"/api/models/{NAME}"):
            self._send(401, b"", {"X-Error-Code": "RepoNotFound"})
        else:
            info = {"id": NAME, "sha": REVISION, "siblings": [{"rfilename": n} for n in hub.files]}
            self._send(200, json.dumps(info).encode())

    do_HEAD = do_GET

    def _send_file(self, name):
        file_content = self.server.files[name]
        byte_range = (self.server.supports_ranges and self.headers.get("Range")) or "bytes=0-"
        first, _, last = byte_range.removeprefix("bytes=").partition("-")
        start, end = int(first), int(last) + 1 if last else len(file_content)
        content = self.server.tamper(name, start, file_content[start:end])
        if content is None:
            self._send(403, b"")
            return
        if name == "model.safetensors":
            self.server.ranges.append((start, end))
        headers = {"ETag": hashlib.sha256(file_content).hexdigest(), "X-Repo-Commit": REVISION}
        self._send(206 if last else 200, content, headers)

    def _send(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
