"""Trains a published model on two CPU ranks, repairs each checkpoint, and compares it with the model in memory."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import huggingface_hub
import peft
import safetensors.torch
import torch
import transformers

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
HERE = Path(__file__).parent


def launch(script, *arguments):
    # DeepSpeed compiles an extension with the ninja that lies beside this Python.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = os.environ | {"DS_ACCELERATOR": "cpu", "OMP_NUM_THREADS": "1", "PATH": path}
    ranks = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    done = subprocess.run([*ranks, HERE / script, *arguments], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, f"the run failed:\n{done.stderr[-6000:]}"


def fix(binary, folder):
    done = subprocess.run(
        [binary, "check", folder, "--fix", "--strict", "--format", "json"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)["checkpoints"][0]["verdict"]


def require_trained_values(folder, base, method, live):
    load = transformers.AutoModelForCausalLM.from_pretrained
    model, report = load(folder if method == "full" else base, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"], report
    if method == "lora":
        model = peft.PeftModel.from_pretrained(model, folder)
    loaded = model.state_dict()
    differing = [name for name, value in live.items() if not torch.equal(loaded[name], value.float())]
    assert not differing, f"{len(differing)} tensors differ, such as {differing[0]}"


def require_training(base, live):
    """Equal values would prove little if the run had changed none."""
    before = safetensors.torch.load_file(Path(base, "model.safetensors"))
    changed = [
        value.any() if name not in before else not torch.equal(value.float(), before[name].float())
        for name, value in live.items()
        if name in before or ".lora_B." in name
    ]
    assert sum(map(bool, changed)) > len(changed) / 2, "the run left most tensors as they were"


def try_run(binary, base, strategy, method, out):
    launch("train.py", strategy, method, base, out)
    folder, live = out / "checkpoint-3", torch.load(out / "live.pt")
    require_training(base, live)
    verdicts = [fix(binary, folder)]
    require_trained_values(folder, base, method, live)
    if verdicts == ["healthy"]:  # The trainer saved usable weights. The rank files must give the same.
        for weights in folder.glob("*.safetensors"):
            weights.unlink()
        verdicts.append(fix(binary, folder))
        require_trained_values(folder, base, method, live)
    assert verdicts[-1] == "repaired", verdicts
    return f"{' as saved, then '.join(verdicts)}; {len(live)} trained tensors equal"


def require_wanted_tensors(binary, out, file):
    """Repairs each save below `out`, and returns how many there are."""
    kinds = sorted(path.parent for path in out.glob("*/want.pt"))
    assert kinds
    for kind in kinds:
        assert fix(binary, kind / "model") == "repaired", kind.name
        found, wanted = (
            safetensors.torch.load_file(kind / "model" / file),
            torch.load(kind / "want.pt"),
        )
        assert found.keys() == wanted.keys(), f"{kind.name}: {sorted(found.keys() ^ wanted.keys())}"
        assert all(torch.equal(found[name], wanted[name]) for name in wanted), f"{kind.name}: the values differ"
    return len(kinds)


def try_adapter_kinds(binary, stage, out):
    launch("zero_adapters.py", str(stage), out)
    return f"{require_wanted_tensors(binary, out, 'adapter_model.safetensors')} kinds of adapter equal PEFT's own save"


def try_layouts(binary, out):
    launch("zero_layouts.py", out)
    return f"{require_wanted_tensors(binary, out, 'model.safetensors')} layouts equal the live weights"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("only", nargs="?", default="", help="a regular expression for the runs, such as zero3-lora")
    options = parser.parse_args()
    transformers.logging.disable_progress_bar()
    base = huggingface_hub.snapshot_download(BASE)
    runs = {
        f"{strategy}-{method}": (try_run, base, strategy, method)
        for strategy in ("zero2", "zero3", "fsdp")
        for method in ("full", "lora")
    } | {f"zero{stage}-adapters": (try_adapter_kinds, stage) for stage in (2, 3)}
    runs["zero-layouts"] = (try_layouts,)
    runs = {name: run for name, run in runs.items() if re.search(options.only, name)}

    failed = 0
    for name, (test, *arguments) in runs.items():
        with tempfile.TemporaryDirectory() as scratch:
            try:
                print(f"{name}: {test(options.binary, *arguments, Path(scratch))}", flush=True)
            except AssertionError as error:
                print(f"FAILED {name}: {error}", flush=True)
                failed += 1
    print(f"{len(runs) - failed} passed, {failed} failed")
    return 1 if failed or not runs else 0


if __name__ == "__main__":
    sys.exit(main())
