"""Five faults of a save. Each saves a model beside its other files, and returns the rule to expect."""

import safetensors.torch
import torch


def save_ungathered(model, folder):
    """What a ZeRO-3 rank writes of its own parameters."""
    empty = {name: tensor.new_empty(0) for name, tensor in model.state_dict().items()}
    safetensors.torch.save_file(empty, folder / "model.safetensors", metadata={"format": "pt"})


def stray_single_file(model, folder):
    model.save_pretrained(folder, max_shard_size="50MB")
    save_ungathered(model, folder)
    return "stray-single-file"


def placeholders_over_pickle(model, folder):
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    save_ungathered(model, folder)
    return "zero-size-tensor"


def shared_tensors(model, folder):
    """A pickle keeps both names of a tie. A model without one gets a plain pickle."""
    state = model.state_dict()
    torch.save(state, folder / "pytorch_model.bin")
    has_tie = len({tensor.data_ptr() for tensor in state.values()}) < len(state)
    return "shared-tensors" if has_tie else "pickle-weights"


def wrapper_class(model, folder):
    """A class that keeps the model as self.lm, and its body under the body's own name."""
    parts = dict(model.named_children()) if model.base_model is model else {model.base_model_prefix: model.base_model}
    torch.save(torch.nn.ModuleDict({"lm": model, **parts}).state_dict(), folder / "pytorch_model.bin")
    return "duplicate-prefix"


def tensor_attributes(model, folder):
    state = model.state_dict()
    for number, tensor in enumerate(state.values()):
        tensor.ds_id = number
    torch.save(state, folder / "pytorch_model.bin")
    return "unsupported-pickle-global"


FAULTS = [stray_single_file, placeholders_over_pickle, shared_tensors, wrapper_class, tensor_attributes]
