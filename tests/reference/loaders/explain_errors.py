#!/usr/bin/env python3
"""Collects the installed libraries' own error for each faulty fixture, and requires `explain` to name its rule first.

Where different faults give the very same error, no text can tell them apart. Then the first rule must be that of one
of them, and each one's must be named.
"""

import contextlib
import io
import json
import logging
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import defaultdict
from pathlib import Path

import transformers
from behaviour import observe
from load_repairs import read_json

# The environment lacks the quantizers, a GPU and the network, and version 4 cannot build one of version 5's models.
NOT_THE_FAULT = re.compile(
    r"(Import|PackageNotFound)Error: .*(optimum|bitsandbytes)|.*No GPU|.*couldn't connect|StopIteration"
)


def rules_behind(binary, log):
    command = [binary, "explain", "-", "--format", "json"]
    return json.loads(subprocess.run(command, input=log, capture_output=True, text=True, check=False).stdout)["rules"]


def reported_rules(binary, folder):
    """A loader trips over the symptom, such as an empty tensor, where a case is labelled with the cause."""
    report = subprocess.run([binary, "check", folder, "--format", "json"], capture_output=True, check=False).stdout
    findings = json.loads(report)["findings"]
    return [one["rule"] for one in findings if one["severity"] == "error" or "under transformers" in one["message"]]


def use(folder, labels):
    if "shows_in" in labels:
        observe(folder)
    elif "base" in labels:
        import peft

        base = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**labels["base"]))
        peft.PeftModel.from_pretrained(base, folder)
    elif labels["rules"] == ["missing-file"]:
        transformers.AutoProcessor.from_pretrained(folder)
    else:
        names = re.findall(r'"architectures": \[\s*"(\w+)"', (folder / "config.json").read_text(errors="replace"))
        getattr(transformers, names[0] if names else "", transformers.AutoModel).from_pretrained(folder)


def complaint_about(case, labels):
    """All that a user would paste, and its last line. The folder's name must give nothing away."""
    log = io.StringIO()
    handler = logging.StreamHandler(log)
    transformers.logging.add_handler(handler)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(record=True) as caught:
        try:
            with contextlib.chdir(scratch):
                use(shutil.copytree(case / "model", Path("model")), labels)
            raised = ""
        except Exception as error:  # Whatever a loader raises is this folder's result.
            log.write(traceback.format_exc())
            raised = re.sub(r"\d+|'[^']*\.[^']*'|\[.*\]", "", f"{type(error).__name__}: {error}".replace(scratch, ""))
    logging.getLogger("transformers").removeHandler(handler)
    return "".join(f"{warning.message}\n" for warning in caught) + log.getvalue(), raised


def main():
    binary, fixtures = sys.argv[1:]
    transformers.logging.disable_default_handler()
    transformers.logging.disable_progress_bar()
    alike = defaultdict(list)
    for path in sorted(Path(fixtures).resolve().glob("*/*/case.json")):
        labels, config = read_json(path), path.with_name("model") / "config.json"
        is_of_no_library = config.exists() and b'"custom_' in config.read_bytes() and "shows_in" not in labels
        is_loadable = config.exists() or "base" in labels or "shows_in" in labels
        is_loadable = is_loadable and "no_loader" not in labels
        if labels["outcome"] == "healthy" or is_of_no_library or not is_loadable:
            continue
        log, raised = complaint_about(path.parent, labels)
        if raised and not NOT_THE_FAULT.match(raised):
            rules = labels["rules"] + reported_rules(binary, path.with_name("model"))
            alike[raised].append((f"{path.parent.parent.name}/{path.parent.name}", rules, log))

    count = failed = shared = 0
    for raised, cases in alike.items():
        for name, rules, log in cases:
            named = rules_behind(binary, log)
            count += 1
            if named and named[0] in rules:
                continue
            if set(named) & set(rules) and any(named[0] in others for _, others, _ in cases):
                shared += 1
            else:
                failed += 1
                print(f"failed {name}: wanted {rules}, got {named}: {raised[:200]}")
    print(f"explain: {count} real errors, {failed} failed, {shared} the same as another fault's and named after it")
    return 0 if count and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
