"""Changes to a tiny save, some harmless and some not. Each returns False if it does not apply to the save."""

import json
import shutil

import tiny_tokenizers
import torch
from experiments import last_layer_of, one_more_layer
from safetensors.torch import load_file, save_file
from tiny_saves import with_text_settings

WEIGHTS = "model.safetensors"


def edit_tensors(folder, change):
    tensors = change(load_file(folder / WEIGHTS))
    if tensors:
        save_file({name: one.clone() for name, one in tensors.items()}, folder / WEIGHTS, {"format": "pt"})
    return bool(tensors)


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()) if path.exists() else {})))
    return True


def first_matrix(tensors):
    stack, _ = last_layer_of(tensors)
    return next(name for name in sorted(tensors) if name.startswith(stack) and tensors[name].ndim == 2)


def with_tie_as(folder, saves, keeps_embedding):
    """Replaces the folder's weights and config by those of its class's tied save, and stores the head."""
    if not (saves / "other-tie").exists():
        return False
    tied, untied = sorted((saves / "plain", saves / "other-tie"), key=lambda one: len(load_file(one / WEIGHTS)))
    tensors, more = load_file(tied / WEIGHTS), load_file(untied / WEIGHTS)
    heads = [name for name in more if name not in tensors]
    sources = [name for name in tensors if len(heads) == 1 and tensors[name].shape == more[heads[0]].shape]
    if len(sources) != 1:
        return False
    tensors[heads[0]] = tensors[sources[0]] if keeps_embedding else tensors.pop(sources[0])
    own = json.loads((folder / "config.json").read_text())
    flag = {"tie_word_embeddings": True}
    edit_json(folder / "config.json", lambda _: with_text_settings(own, flag) | flag)
    return edit_tensors(folder, lambda _: tensors)


def with_copy(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    save_file({key: -one for key, one in load_file(folder / WEIGHTS).items()}, folder / name, {"format": "pt"})
    return True


def with_files_removed(folder, *names):
    return any([(folder / name).unlink() is None for name in names if (folder / name).exists()])


def with_settings(**settings):
    return lambda folder, _: edit_json(folder / "config.json", lambda config: with_text_settings(config, settings))


def with_tensors(change):
    return lambda folder, _: edit_tensors(folder, change)


def as_variant(name):
    def replace(folder, saves):
        if not (saves / name).exists():
            return False
        own = json.loads((folder / "config.json").read_text())
        shutil.copy(saves / name / WEIGHTS, folder)
        other = json.loads((saves / name / "config.json").read_text())
        text = own.get("text_config", {}) | other.get("text_config", {})
        return edit_json(folder / "config.json", lambda _: own | other | ({"text_config": text} if text else {}))

    return replace


def with_tokenizer(kind):
    return lambda folder, _: tiny_tokenizers.save(kind, folder) is None


CHANGES = {
    **{name: as_variant(name) for name in ("other-tie", "switched", "as-in-memory")},
    "lost matrix": with_tensors(lambda all_: {name: one for name, one in all_.items() if name != first_matrix(all_)}),
    "value head": with_tensors(lambda all_: all_ | {"v_head.summary.weight": torch.ones(1, 32)}),
    "stranger in a layer": with_tensors(
        lambda all_: all_ | {f"{last_layer_of(all_)[0]}1.probe.weight": torch.ones(32)}
    ),
    "layer too many": with_tensors(lambda all_: all_ | one_more_layer(all_)),
    "compiled": with_tensors(lambda all_: {f"_orig_mod.{name}": one for name, one in all_.items()}),
    "tie as head": lambda folder, saves: with_tie_as(folder, saves, keeps_embedding=False),
    "tie as both": lambda folder, saves: with_tie_as(folder, saves, keeps_embedding=True),
    "no class": lambda folder, _: edit_json(folder / "config.json", lambda config: config | {"architectures": None}),
    "no tokenizer": with_tokenizer(None),
    "byte-level tokenizer": with_tokenizer("byte-level"),
    "no processor": lambda folder, _: with_files_removed(folder, "preprocessor_config.json"),
    "prediction layer counted": with_settings(num_nextn_predict_layers=1, mtp_num_hidden_layers=1),
    "earlier variant": lambda folder, _: with_copy(folder, "model.fp16.safetensors"),
    "later file": lambda folder, _: with_copy(folder, "model_old.safetensors"),
    "consolidated below": lambda folder, _: with_copy(folder, "original/consolidated.safetensors"),
    "hot sampling": lambda folder, _: edit_json(
        folder / "generation_config.json", lambda settings: settings | {"do_sample": True, "temperature": 3.0}
    ),
}
