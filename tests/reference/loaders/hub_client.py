"""Runs the real huggingface_hub against the mock of the Hub, and pastes the printed `hf` commands into a shell."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from mock_hub import COMMIT, TOKEN, MockHub, Repository, files_in, hash_of
from verdicts import Tally, attempt

FIXTURES = Path(__file__).parents[3] / "fixtures"
SHARDED = FIXTURES / "healthy/sharded/model"
HUB = MockHub()


def shell(script, folder):
    return subprocess.run(["bash", "-e", "-c", script], cwd=folder, capture_output=True, text=True)


def tool(folder, *arguments):
    return subprocess.run([sys.argv[1], *arguments], cwd=folder, capture_output=True, text=True)


def upload_as_advised(folder, command):
    """Runs a check with --upload-to, and then the upload that it prints."""
    report = shell(command, folder).stdout
    return shell("\n".join(line for line in report.splitlines() if "hf upload owner/name" in line), folder)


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
    done = upload_as_advised(scratch, "ckpt-doctor check out --upload-to hf://owner/name")
    tally.expect(set(repository.files) == {"notes.txt", *files_in(folder)}, f"leftovers: {done}")
    tally.expect(tool(scratch, "check", "hf://owner/name").returncode == 0, "the uploaded repository")


def a_repair_is_uploaded(tally, scratch, name, named_part, output):
    """A pipeline whose root and component both have pickle shards and an index, so that each loses two patterns."""
    folder = shutil.copytree(FIXTURES / "pickle/sharded/model", scratch / name)
    shutil.copytree(FIXTURES / "pickle/sharded/model", folder / "text_encoder")
    index = {"_class_name": "ToyPipeline", "text_encoder": ["transformers", "LlamaForCausalLM"]}
    (folder / "model_index.json").write_text(json.dumps(index))
    HUB.repositories["owner/name"] = repository = Repository({file: b"old" for file in files_in(folder)})
    report = tool(scratch, "check", "--fix", *(["--output", output] if output else []), "--", name + named_part).stdout
    for line in report.splitlines():
        if "--upload-to" in line:
            done = upload_as_advised(scratch, line.replace("OWNER/NAME", "owner/name"))
            tally.expect(done.returncode == 0, f"{name}: {done}")
    tally.expect(set(repository.files) == set(files_in(scratch / output if output else folder)), f"{name}: {report}")


def what_is_sent_is_foreseen(tally, scratch, place, local_rules, remote_rules):
    """The report names each file that it expects to be published beside the model."""
    folder = shutil.copytree(SHARDED, scratch / "out")
    for name in ("a.txt", "b.txt", ".hidden.txt", "in/c.txt", ".git/d.txt", ".cache/huggingface/e.txt"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "in/LICENSE").write_text("With this, the files of its folder are named one by one.")
    (folder / "in/.gitignore").write_text("c.txt")
    for link, target in (("file.txt", "a.txt"), ("broken.txt", "nowhere"), ("folder", "in")):
        (folder / link).symlink_to(target)
    if local_rules is not None:
        (folder / ".gitignore").write_text(local_rules)
    HUB.repositories["owner/name"] = repository = Repository({".gitignore": remote_rules.encode()})
    report = tool(scratch, "check", "out", "--upload-to", f"hf://owner/name/{place}").stdout
    done = shell(f"hf upload owner/name out {place or '.'}", scratch)
    sent = {name.removeprefix(f"{place}/") for name in repository.files if name.endswith(".txt")}
    tally.expect(sent and set(re.findall(r"[\w./]+\.txt", report)) == sent, f"{sent}: {report} {done}")


def hidden_weights_cost_nothing(tally, scratch):
    """The repository's .gitignore holds back the weights that a repair has written."""
    folder = shutil.copytree(FIXTURES / "pickle/sharded/model", scratch / "out")
    old = files_in(FIXTURES / "pickle/sharded/model") | {".gitignore": b"*.safetensors"}
    HUB.repositories["owner/name"] = repository = Repository(dict(old))
    advice = tool(folder, "check", ".", "--fix").stdout.split("To see which must go:\n")[1].splitlines()[0]
    upload_as_advised(folder, advice.replace("OWNER/NAME", "owner/name"))
    tally.expect(set(repository.files) == set(old), f"hidden weights: {repository.files}")


def a_refused_folder_is_foreseen(tally, scratch):
    folder = shutil.copytree(SHARDED, scratch / "out")
    (folder / ".cache").mkdir()
    (folder / ".cache/other").write_text("x")
    HUB.repositories["owner/name"] = Repository({".gitignore": b".cache"})
    ours = tool(scratch, "check", "out", "--upload-to", "hf://owner/name")
    theirs = shell("hf upload owner/name out .", scratch)
    tally.expect(ours.returncode == 2 and theirs.returncode != 0 and ".cache" in theirs.stderr, f"{ours} {theirs}")


def main():
    tally = Tally("huggingface_hub")
    cases = [(the_mock_is_faithful,), (a_download_is_repaired,), (leftovers_are_deleted,)]
    for case in (("-it's [a]\t$model*", "", None), ("model", "/text_encoder", None), ("model", "", "new folder")):
        cases.append((a_repair_is_uploaded, *case))
    for case in (("", None, "a.txt"), ("", "b.txt", "a.txt"), ("sub", "b.txt", "/sub/a.txt\n/in")):
        cases.append((what_is_sent_is_foreseen, *case))
    cases += [(hidden_weights_cost_nothing,), (a_refused_folder_is_foreseen,)]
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
