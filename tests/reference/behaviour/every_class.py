"""Saves a tiny model of each class that predicts text, in bfloat16, and has the probe run it.

The library must not fail, or make up or drop weights. The losses must be those of the same files loaded in float32.
Classes that cannot be made tiny, or that the probe does not run, are counted. tools/tables must be on the path.
"""

import collections
import signal
import sys
import tempfile

import tiny_models
import torch
import transformers
from ckpt_probe import loading, trial
from test_probe import save_byte_tokenizer
from transformers.models.auto import modeling_auto


def give_up(*_):
    raise TimeoutError


def settings_for(config_class):
    settings = tiny_models.tiny_settings(config_class)
    wider = {"vocab_size": 256, "vocab_size_per_layer_input": 256, "max_position_embeddings": 1024}
    settings |= {key: value for key, value in wider.items() if key in settings}
    for name in config_class.sub_configs:
        if (part := getattr(config_class(), name, None)) is not None:
            settings[name] = settings_for(type(part)) | {"model_type": part.model_type}
    return settings


def save(model_type, class_name, folder):
    model_class, config_class = getattr(transformers, class_name), transformers.CONFIG_MAPPING[model_type]
    config = config_class.from_dict(settings_for(config_class))
    with torch.device("meta"):
        if model_class(config).num_parameters() > 10 * tiny_models.MOST_PARAMETERS:
            raise ValueError("not tiny")
    model = model_class(config).eval()
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.data.normal_(std=0.1)
    ids = torch.arange(5, 25)[None]
    model(input_ids=ids, **({"labels": ids} if config.is_encoder_decoder else {}))
    model.bfloat16().save_pretrained(folder)
    save_byte_tokenizer(folder, mask_token="!")
    transformers.AutoConfig.from_pretrained(folder)  # some default configs name a part that the library cannot read


def outcome_of(folder):
    request = dict.fromkeys(("processor", "adapter", "variant", "text", "has_pickles", "threads"), "")
    request |= {"library": "transformers", "model": folder, "tokenizer": folder}
    narrow, wide = (trial.measure(request | {"dtype": dtype}, lambda *_: None) for dtype in ("bfloat16", "float32"))
    if faults := [narrow.get(key) for key in ("failures", "missing", "unexpected", "not_finite") if narrow.get(key)]:
        return "FAILED", faults
    if "losses" not in narrow:
        return "FAILED" if "losses" in wide else "not run", narrow["obstacles"]
    if any(abs(loss - wide["losses"][name]) > 0.01 for name, loss in narrow["losses"].items()):
        return "FAILED", [narrow["losses"], wide["losses"]]
    return "equal", ""


def main():
    tiny_models.quieten()
    torch.set_grad_enabled(False)
    signal.signal(signal.SIGPROF, give_up)
    tables = [getattr(modeling_auto, table) for _, table, _ in loading.KINDS]
    pairs = [pair for table in tables for pair in table.items() if isinstance(pair[1], str)]
    classes = {name: model_type for model_type, name in reversed(pairs)}
    counts = collections.Counter()
    for name in sys.argv[1:] or sorted(classes):
        with tempfile.TemporaryDirectory() as folder:
            try:
                signal.setitimer(signal.ITIMER_PROF, 5)
                save(classes[name], name, folder)
            except Exception:  # constructors reject configs with all sorts of exceptions
                counts["not made"] += 1
                continue
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
            outcome, why = outcome_of(folder)
        counts[outcome] += 1
        if why:
            print(outcome, name, str(why)[:300], flush=True)
    print(f"transformers {transformers.__version__}: {dict(counts)}")
    sys.exit(counts["FAILED"] > 0 or not counts["equal"])


if __name__ == "__main__":
    main()
