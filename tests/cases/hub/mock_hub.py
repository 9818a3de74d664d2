"""A Hugging Face Hub on loopback, with its storage on a second port."""

import base64
import functools
import hashlib
import json
import os
import re
import ssl
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_mocksecret"
SIGNATURE = "signedsecret"
COMMIT = "c0ffee" + "0" * 34
ROUTE = re.compile(r"/(?:api/(models|resolve-cache)/)?([^/]+/[^/]+)(?:/([\w-]+)(?:/([^/]+)(?:/(.*))?)?)?")

Content = Path | bytes


def files_in(folder: Path) -> dict[str, Content]:
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {str(path.relative_to(folder)): path for path in paths if ".cache" not in path.relative_to(folder).parts}


def size_of(content: Content) -> int:
    return len(content) if isinstance(content, bytes) else content.stat().st_size


def read(content: Content, start: int, size: int) -> bytes:
    if isinstance(content, bytes):
        return content[start : start + size]
    with content.open("rb") as file:
        file.seek(start)
        return file.read(size)


def ignored_by(rules: bytes, names: list[str]) -> set[str]:
    """The Hub's code is not public, so git itself judges."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / ".gitignore").write_bytes(rules)
        script = "git init -q --template= && git check-ignore --no-index --stdin -z"
        variables = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        done = subprocess.run(
            script, shell=True, cwd=folder, env=variables, input="\0".join(names), capture_output=True, text=True
        )
    assert not done.stderr, done.stderr
    return set(done.stdout.split("\0")) - {""}


def is_in_lfs(name: str) -> bool:
    return name.endswith((".safetensors", ".bin", ".pt", ".pth", ".gguf", ".distcp", ".model"))


@functools.lru_cache(4096)
def hash_of(name: str, content: Content) -> str:
    size = size_of(content)
    if size > 1 << 27:  # a sparse file of the benchmark
        return hashlib.sha256(str(content).encode()).hexdigest()
    data = read(content, 0, size)
    return (hashlib.sha256(data) if is_in_lfs(name) else hashlib.sha1(b"blob %d\0" % size + data)).hexdigest()


def entry_of(name: str, content: Content) -> dict[str, Any]:
    entry = {"type": "file", "path": name, "size": size_of(content), "oid": hash_of(name, content)}
    lfs = {"oid": entry["oid"], "size": entry["size"], "pointerSize": 130}
    return entry | {"oid": COMMIT, "lfs": lfs} if is_in_lfs(name) else entry


@dataclass
class Repository:
    files: dict[str, Content] = field(default_factory=dict)
    revisions: tuple[str, ...] = ("main",)
    is_private: bool = False
    is_gated: bool = False


@dataclass
class Request:
    is_storage: bool
    method: str
    path: str
    authorization: str | None
    client_port: int


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    hub: "MockHub"

    def handle_error(self, *_: object) -> None:
        """A client that hangs up is no fault of the mock."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    @property
    def is_storage(self) -> bool:
        return self.server is self.server.hub.servers[1]

    def answer(self, status: int, headers: dict[str, Any] | None = None, body: bytes = b"") -> bool:
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            with self.server.hub.lock:
                self.server.hub.sent += len(body)
            self.wfile.write(body)
        return True

    def answer_json(self, value: object, headers: dict[str, Any] | None = None) -> bool:
        return self.answer(200, {"Content-Type": "application/json"} | (headers or {}), json.dumps(value).encode())

    def refuse(self, status: int, code: str = "", message: str = "") -> bool:
        return self.answer(status, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}))

    def send_file(self, content: Content, headers: dict[str, Any]) -> bool:
        size = size_of(content)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or "")
        if not wanted:
            body = b"" if self.command == "HEAD" else read(content, 0, size)
            return self.answer(200, headers | {"Content-Length": size}, body)
        first, last = int(wanted[1]), min(int(wanted[2] or size), size - 1)
        if first >= size:
            return self.answer(416)
        headers |= {"Content-Range": f"bytes {first}-{last}/{size}"}
        return self.answer(206, headers, read(content, first, last - first + 1))

    def send_tree(self, repository: Repository, folder: str) -> bool:
        hub, address = self.server.hub, urlsplit(self.path)
        start = int(parse_qs(address.query).get("cursor", ["0"])[0])
        names = [name for name in repository.files if not folder or name.startswith(folder + "/")]
        page = [entry_of(name, repository.files[name]) for name in names[start : start + hub.page_size]]
        link = f'<{hub.endpoint}{address.path}?recursive=true&cursor={start + hub.page_size}>; rel="next"'
        return self.answer_json(page, {"Link": link} if start + hub.page_size < len(names) else {})

    def resolve(self, repository_id: str, name: str, is_redirected: bool) -> bool:
        hub = self.server.hub
        if (content := hub.repositories[repository_id].files.get(name)) is None:
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        etag, place = f'"{hash_of(name, content)}"', f"{repository_id}/resolve/{COMMIT}/{quote(name)}"
        if is_redirected:
            return self.send_file(content, {"ETag": etag, "X-Repo-Commit": COMMIT})
        headers = {"X-Repo-Commit": COMMIT, "X-Linked-ETag": etag}
        if not is_in_lfs(name):
            return self.answer(307, headers | {"Location": f"/api/resolve-cache/{place}"})
        signed = f"{hub.storage}/{place}?Signature={SIGNATURE}"
        return self.answer(302, headers | {"Location": signed, "X-Linked-Size": size_of(content)})

    def preupload(self, repository: Repository, request: dict[str, Any]) -> bool:
        own = repository.files.get(".gitignore", b"")
        rules = request["gitIgnore"].encode() if "gitIgnore" in request else read(own, 0, size_of(own))
        ignored = ignored_by(rules, [file["path"] for file in request["files"]])
        files = [file | {"uploadMode": "regular", "shouldIgnore": file["path"] in ignored} for file in request["files"]]
        return self.answer_json({"files": files})

    def commit(self, repository_id: str, body: bytes) -> bool:
        files = self.server.hub.repositories[repository_id].files
        for operation in map(json.loads, body.splitlines()):
            if operation["key"] == "file":
                files[operation["value"]["path"]] = base64.b64decode(operation["value"]["content"])
            elif operation["key"] == "deletedFile":
                del files[operation["value"]["path"]]
        page = f"{self.server.hub.endpoint}/{repository_id}/commit/{COMMIT}"
        return self.answer_json({"commitUrl": page, "commitOid": COMMIT})

    def route(self, body: bytes) -> bool:
        hub, path = self.server.hub, urlsplit(self.path).path
        if path == "/api/repos/create":
            return self.answer_json({"url": "{}/{organization}/{name}".format(hub.endpoint, **json.loads(body))})
        has_token = self.headers["Authorization"] == f"Bearer {TOKEN}"
        if path == "/api/whoami-v2":
            return self.answer_json(hub.account) if has_token else self.refuse(401)
        if not (match := ROUTE.fullmatch(path)):
            return self.answer(404)
        api, repository_id, action, revision, name = (unquote(part or "") for part in match.groups())
        if self.is_storage:
            return self.resolve(repository_id, name, True) if SIGNATURE in self.path else self.answer(403)
        repository = hub.repositories.get(repository_id)
        if self.headers["Authorization"] and not has_token:
            return self.refuse(401, message="Invalid credentials in Authorization header")
        if repository is None or (repository.is_private and not has_token):
            return (
                self.refuse(404, "RepoNotFound") if has_token else self.refuse(401, "", "Invalid username or password.")
            )
        if revision and revision not in (COMMIT, *repository.revisions):
            return self.refuse(404, "RevisionNotFound")
        if action == "resolve":
            if repository.is_gated:
                return self.refuse(403 if has_token else 401, "GatedRepo")
            return self.resolve(repository_id, name, api == "resolve-cache")
        if action == "tree":
            return self.send_tree(repository, name)
        if action == "preupload":
            return self.preupload(repository, json.loads(body))
        if action == "commit":
            return self.commit(repository_id, body)
        siblings = [{"rfilename": file} for file in repository.files]
        return self.answer_json({"id": repository_id, "sha": COMMIT, "siblings": siblings})

    def do_GET(self) -> None:
        hub = self.server.hub
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        authorization = self.headers["Authorization"]
        hub.requests.append(Request(self.is_storage, self.command, self.path, authorization, self.client_address[1]))
        time.sleep(hub.delay)
        if not hub.fault(self):
            self.route(body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_: object) -> None:
        """Requests are kept in MockHub.requests."""


class MockHub:
    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.repositories: dict[str, Repository] = {}
        self.account: dict[str, Any] = {"name": "owner", "orgs": [], "auth": {"accessToken": {"role": "write"}}}
        self.fault: Callable[[Handler], object] = lambda _: False  # true when it has answered
        self.delay, self.page_size = 0.0, 1000
        self.requests: list[Request] = []
        self.sent = 0  # bytes of bodies
        self.lock = threading.Lock()
        self.servers = [Server(("127.0.0.1", 0), Handler) for _ in range(2)]
        for server in self.servers:
            server.hub = self
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        scheme = "https" if tls else "http"
        self.endpoint, self.storage = (f"{scheme}://127.0.0.1:{server.server_port}" for server in self.servers)

    def close(self) -> None:
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def variables(self, home: Path) -> dict[str, str]:
        """An environment that leads a client here, and holds none of the user's tokens or proxies."""
        switches = dict.fromkeys(
            [f"HF_HUB_DISABLE_{name}" for name in ("XET", "TELEMETRY", "UPDATE_CHECK", "PROGRESS_BARS")], "1"
        )
        return switches | {"PATH": os.environ["PATH"], "HOME": str(home), "HF_ENDPOINT": self.endpoint}
