"""Pastes the printed `hf upload` commands into a shell, with the real client and a mock of the Hub on loopback."""

import http.server
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

FIXTURES = Path(__file__).parents[2] / "fixtures"
COMMIT = "0" * 40


class Hub(http.server.BaseHTTPRequestHandler):
    files = set()

    def answer(self, content):
        body = json.dumps(content).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if "/tree/" in self.path:
            return self.answer([{"type": "file", "path": path, "size": 1, "oid": COMMIT} for path in Hub.files])
        self.answer({"id": "owner/name", "sha": COMMIT, "siblings": [{"rfilename": path} for path in Hub.files]})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        address = f"http://{self.headers['Host']}/owner/name"
        if "/preupload/" in self.path:
            modes = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            return self.answer({"files": modes})
        for operation in map(json.loads, body.splitlines() if "/commit/" in self.path else []):
            if operation["key"] == "file":
                Hub.files.add(operation["value"]["path"])
            elif operation["key"] == "deletedFile":
                Hub.files.discard(operation["value"]["path"])
        self.answer({"url": address, "commitUrl": f"{address}/commit/{COMMIT}", "commitOid": COMMIT})

    def log_message(self, *_):
        pass


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path) for path in paths if ".cache" not in path.parts}


def fault_of(binary, endpoint, scratch, name, named_part, output):
    """A pipeline whose root and component both have pickle shards and an index, so that each loses two patterns."""
    repository = shutil.copytree(FIXTURES / "pickle/sharded/model", scratch / name)
    shutil.copytree(FIXTURES / "pickle/sharded/model", repository / "text_encoder")
    (repository / "model_index.json").write_text(json.dumps({"text_encoder": ["transformers", "LlamaModel"]}))
    Hub.files = files_in(repository)
    command = [binary, "check", "--fix", *(["--output", output] if output else []), "--", name + named_part]
    report = subprocess.run(command, cwd=scratch, capture_output=True, text=True).stdout
    commands = [line.replace("REPO", "owner/name") for line in report.splitlines() if "hf upload" in line]
    variables = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "HF_ENDPOINT": endpoint,
        "HF_HOME": str(scratch / "home"),
        "HF_TOKEN": "mock",
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    }
    done = subprocess.run(
        ["bash", "-e", "-c", "\n".join(commands)], cwd=scratch, env=variables, capture_output=True, text=True
    )
    if not commands or done.returncode != 0:
        return report + done.stderr
    difference = Hub.files ^ files_in(scratch / output if output else repository)
    return f"the Hub and the folder differ in {sorted(difference)}" if difference else ""


def main():
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cases = [("-it's [a]\t$model*", "", None), ("model", "/text_encoder", None), ("model", "", "new folder")]
    failed = 0
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            if fault := fault_of(sys.argv[1], f"http://127.0.0.1:{server.server_port}", Path(scratch), *case):
                print(f"{case}: {fault}")
                failed += 1
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
