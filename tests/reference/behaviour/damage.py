"""Faults that leave every name and shape right. Each function changes a copy of a published folder."""

import json
import re
import shutil

import torch
from safetensors.torch import load_file, save_file

LAYER = re.compile(r"(?<=\.)\d+(?=\.)")
ATTENTION_OUTPUT = r"(o_proj|attn\.c_proj|attention\.dense|attention\.output\.dense|Attention\.o)\.weight"


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def of_weights(change):
    def damage(folder):
        torch.manual_seed(0)
        tensors = load_file(folder / "model.safetensors")
        changed = change(tensors)
        assert changed, "the fault does not apply to this model"
        changed = {name: tensor.to(tensors[name].dtype).contiguous().clone() for name, tensor in changed.items()}
        save_file(tensors | changed, folder / "new", {"format": "pt"})
        (folder / "new").replace(folder / "model.safetensors")

    return damage


def of_each(pattern, change):
    return of_weights(lambda tensors: {name: change(one) for name, one in tensors.items() if re.search(pattern, name)})


def of_config(name="config.json", **changes):
    return lambda folder: edit_json(folder / name, **changes)


def initialised(weight):
    return torch.randn(weight.shape) * 0.02 if weight.dim() == 2 else weight


def fresh_layer(number):
    return of_each(rf"(layers|layer|h|block)\.{number}\..*weight", initialised)


def fresh_head(folder):
    """For a tied head, which gets a tensor of its own."""
    tensors = load_file(folder / "model.safetensors")
    head = initialised(tensors["model.embed_tokens.weight"]).bfloat16()
    save_file(tensors | {"lm_head.weight": head}, folder / "new", {"format": "pt"})
    (folder / "new").replace(folder / "model.safetensors")
    edit_json(folder / "config.json", tie_word_embeddings=False)


def swapped(one, other):
    def change(tensors):
        pairs = [(name, name.replace(one, other)) for name in tensors if one in name]
        return {a: tensors[b] for pair in pairs for a, b in (pair, pair[::-1])}

    return of_weights(change)


@of_weights
def layers_sorted_as_text(tensors):
    numbers = sorted({match[0] for name in tensors if (match := LAYER.search(name))})
    return {name: tensors[LAYER.sub(lambda match: numbers[int(match[0])], name, 1)] for name in tensors}


def tokenizer_of(other):
    def damage(folder):
        for name in (
            "tokenizer.json",
            "tokenizer_config.json",
            "special_tokens_map.json",
            "vocab.json",
            "merges.txt",
            "vocab.txt",
        ):
            (folder / name).unlink(missing_ok=True)
            if (other / name).exists():
                shutil.copyfile(other / name, folder / name)

    return damage


def shifted_vocabulary(folder):
    """The ids of a tokenizer that was trained again: the same tokens, in another order."""
    content = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = content["model"]["vocab"]
    tokens = [token for token, number in vocabulary.items() if 300 <= number < len(vocabulary) - 300]
    vocabulary |= {token: vocabulary[tokens[place - 7]] for place, token in enumerate(tokens)}
    (folder / "tokenizer.json").write_text(json.dumps(content))
    if (folder / "vocab.json").exists():
        (folder / "vocab.json").write_text(json.dumps(vocabulary))


def without_rope_base(folder):
    config = json.loads((folder / "config.json").read_text())
    del config["rope_theta"]
    (folder / "config.json").write_text(json.dumps(config))


def rounded(bits):
    """What a quantizer with groups of 32 keeps of a layer's matrix."""

    def change(weight):
        if weight.dim() != 2:
            return weight
        groups = weight.float().reshape(-1, 32)
        scales = groups.abs().amax(1, keepdim=True).clamp(min=1e-9) / (2 ** (bits - 1) - 1)
        return ((groups / scales).round() * scales).view(weight.shape)

    return of_each(r"\.\d+\..*weight", change)


other_dtype = of_each(r"\.\d+\..*weight", lambda weight: weight.view(torch.float16))
norms_less_one = of_each(r"(norm|Norm|ln_\w)\.(weight|gamma)", lambda weight: weight - 1)
transposed = of_each(ATTENTION_OUTPUT, lambda weight: weight.T)
ranks_swapped = of_each(ATTENTION_OUTPUT, lambda weight: weight.roll(weight.shape[1] // 2, 1))
metas_order = of_each(
    r"[qk]_proj", lambda weight: weight.view(-1, 2, 32, weight.shape[1]).transpose(1, 2).flatten(0, 2)
)
overflowing = of_each(r"layers\.7\.mlp\.(up|down)_proj", lambda weight: weight * 1e20)
