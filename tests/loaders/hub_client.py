"""Runs the real huggingface_hub against the mock of the Hub, and pastes the printed `hf` commands into a shell."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mock_hub import COMMIT, TOKEN, MockHub, Repository, files_in, hash_of
from verdicts import Tally, attempt

FIXTURES = Path(__file__).parents[2] / "fixtures"
SHARDED = FIXTURES / "healthy/sharded/model"
HUB = MockHub()


def shell(script, folder):
    return subprocess.run(["bash", "-e", "-c", script], cwd=folder, capture_output=True, text=True)


def tool(folder, *arguments):
    return subprocess.run([sys.argv[1], *arguments], cwd=folder, capture_output=True, text=True)


def the_mock_is_faithful(tally, scratch):
    import huggingface_hub as client
    from huggingface_hub import errors

    files = files_in(SHARDED)
    HUB.repositories |= {"owner/name": Repository(files), "owner/gated": Repository(files, is_gated=True)}
    HUB.page_size = 2
    tally.expect(client.model_info("owner/name").sha == COMMIT, "commit")
    listed = {one.path: one.lfs.sha256 if one.lfs else one.blob_id for one in client.list_repo_tree("owner/name")}
    tally.expect(listed == {name: hash_of(name, path) for name, path in files.items()}, "listing")
    weight_map = json.loads((SHARDED / "model.safetensors.index.json").read_text())["weight_map"]
    tally.expect(client.get_safetensors_metadata("owner/name").weight_map == weight_map, "headers")
    snapshot = Path(client.snapshot_download("owner/name"))
    tally.expect(all((snapshot / name).read_bytes() == path.read_bytes() for name, path in files.items()), "download")
    done = tool(scratch, "check", "owner/name", "--deep")
    tally.expect(done.returncode == 0 and str(snapshot) in done.stdout, f"cache: {done}")
    for error, repository, options in (
        (errors.GatedRepoError, "owner/gated", {}),
        (errors.RepositoryNotFoundError, "owner/absent", {}),
        (errors.RevisionNotFoundError, "owner/name", {"revision": "v2"}),
    ):
        raised = attempt(lambda: client.hf_hub_download(repository, "config.json", **options))  # noqa: B023
        tally.expect(type(raised) is error, f"{error}: {raised!r}")


def a_download_is_repaired(tally, scratch):
    HUB.repositories["owner/name"] = Repository(files_in(FIXTURES / "pickle/sharded/model"))
    done = shell(tool(scratch, "check", "hf://owner/name").stdout.split("Run: ")[1], scratch)
    tally.expect(done.returncode == 0 and "name: repaired" in done.stdout, f"download and repair: {done}")


def leftovers_are_deleted(tally, scratch):
    folder = shutil.copytree(SHARDED, scratch / "out")
    HUB.repositories["owner/name"] = repository = Repository({"model.safetensors": b"old", "notes.txt": b"kept"})
    report = json.loads(tool(scratch, "check", "out", "--upload-to", "hf://owner/name", "--format", "json").stdout)
    done = shell("\n".join(report["upload"]["commands"]), scratch)
    tally.expect(set(repository.files) == {"notes.txt", *files_in(folder)}, f"leftovers: {done}")
    tally.expect(tool(scratch, "check", "hf://owner/name").returncode == 0, "the uploaded repository")


def a_repair_is_uploaded(tally, scratch, name, named_part, output):
    """A pipeline whose root and component both have pickle shards and an index, so that each loses two patterns."""
    folder = shutil.copytree(FIXTURES / "pickle/sharded/model", scratch / name)
    shutil.copytree(FIXTURES / "pickle/sharded/model", folder / "text_encoder")
    (folder / "model_index.json").write_text(json.dumps({"text_encoder": ["transformers", "LlamaModel"]}))
    HUB.repositories["owner/name"] = repository = Repository({file: b"old" for file in files_in(folder)})
    report = tool(scratch, "check", "--fix", *(["--output", output] if output else []), "--", name + named_part).stdout
    done = shell(
        "\n".join(line.replace("REPO", "owner/name") for line in report.splitlines() if "hf upload" in line), scratch
    )
    tally.expect(set(repository.files) == set(files_in(scratch / output if output else folder)), f"{name}: {done}")


def main():
    tally = Tally("huggingface_hub")
    cases = [(the_mock_is_faithful,), (a_download_is_repaired,), (leftovers_are_deleted,)]
    for case in (("-it's [a]\t$model*", "", None), ("model", "/text_encoder", None), ("model", "", "new folder")):
        cases.append((a_repair_is_uploaded, *case))
    with tempfile.TemporaryDirectory() as home:
        variables = HUB.variables(Path(home)) | {"HF_TOKEN": TOKEN}
        os.environ.clear()
        os.environ.update(variables)
        os.environ["PATH"] = os.pathsep.join(
            [*(str(Path(one).parent) for one in (sys.executable, sys.argv[1])), os.defpath]
        )
        for test, *arguments in cases:
            test(tally, Path(tempfile.mkdtemp(dir=home)), *arguments)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
