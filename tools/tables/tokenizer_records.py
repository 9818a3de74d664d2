"""The `tokenizer NAME` records of the text table: what each class that AutoTokenizer can pick does to a folder."""

from __future__ import annotations

import inspect
import json
import re
from typing import Any

import transformers
from reference import IS_VERSION_5
from table import Records
from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
NOT_VOCABULARY = {"tokenizer.json", "tokenizer_config.json", "normalizer.json"}
# What encoding and decoding never reach, or what other rows describe.
IDLE_MEMBERS = {
    *("save_vocabulary", "can_save_slow_tokenizer", "slow_tokenizer_class", "model", "vocab_size", "get_vocab"),
    *("build_inputs_with_special_tokens", "create_token_type_ids_from_sequences", "get_special_tokens_mask"),
    *("update_post_processor", "add_bos_token", "add_eos_token"),
}
CHANGES_PIPELINE = re.compile(r"backend_tokenizer|self\._tokenizer|extra_ids|add_tokens|add_prefix_space[^,\n]*True")


def _class_named(name: str) -> Any:
    """As AutoTokenizer resolves it: version 4 prefers the fast class, and version 5 has dropped that suffix."""
    for candidate in (name,) if IS_VERSION_5 else (name + "Fast", name):
        found = tokenizer_class_from_name(candidate)
        if inspect.isclass(found):
            return found
    return None


def _pipeline_rows(found: Any) -> list[str]:
    """A class with a constructor of its own takes only the vocabulary from tokenizer.json, and builds the rest."""
    if "__init__" not in vars(found):
        return []
    try:
        built = json.loads(found().backend_tokenizer.to_str())
    except Exception:  # Some need arguments or another package, and stay unknown.
        return ["rebuilds"]
    rows = [f"rebuilds\t{built['model']['type']}\t{json.dumps(built['pre_tokenizer'])}"]
    if (
        "add_bos_token=add_bos_token" in (source := inspect.getsource(found.__init__))
        or "self.update_post_processor()" in source
    ):
        rows.append("resets-post-processor")
    return rows


def _version_4_rows(found: Any, defaults: dict[str, Any]) -> list[str]:
    source = inspect.getsource(found.__init__)
    rows = []
    if "self.update_post_processor()" in source:
        rows.append(f"flags\t{json.dumps(defaults['add_bos_token'])}\t{json.dumps(defaults['add_eos_token'])}")
    if 'kwargs["from_slow"] = True' in source:
        rows.append("converts-for-prefix-space")
    return rows


def _is_own_behaviour(name: str, member: Any) -> bool:
    if name in IDLE_MEMBERS or not (inspect.isfunction(member) or isinstance(member, property | classmethod)):
        return False
    if not inspect.isfunction(member):
        return True
    source = inspect.getsource(member)
    if name == "__init__":  # Version 5 saves the pipeline that its constructors build.
        return not IS_VERSION_5 and bool(CHANGES_PIPELINE.search(source))
    only_checks = source.count("return ") == 1 and f"return super().{name}(*args, **kwargs)" in source
    return not only_checks or "kwargs[" in source


def _own_rows(found: Any) -> list[str]:
    """The members that a folder loses when it names the generic class instead."""
    bases = [base for base in found.__mro__ if base not in transformers.PreTrainedTokenizerFast.__mro__]
    own = {name for base in bases for name, member in vars(base).items() if _is_own_behaviour(name, member)}
    return ["\t".join(["own", *sorted(own)])] if own and not transformers.__version__.startswith("4.39") else []


def _rows(found: Any) -> list[str]:
    if not issubclass(found, transformers.PreTrainedTokenizerBase):
        return ["kind\topaque"]  # a placeholder for an absent package, or a wrapper around other tokenizers
    if found in (transformers.PreTrainedTokenizerFast, transformers.PreTrainedTokenizer):
        return ["kind\tgeneric"]
    is_fast = issubclass(found, transformers.PreTrainedTokenizerFast)
    defaults = {name: one.default for name, one in inspect.signature(found.__init__).parameters.items()}
    files = sorted(set(found.vocab_files_names.values()) - NOT_VOCABULARY)
    rows = [
        f"kind\t{'fast' if is_fast else 'slow'}",
        "\t".join(["files", *files]),
        "\t".join(["inputs", *found.model_input_names]),
        f"padding\t{found.padding_side}",
        *(f"default\t{role}\t{defaults[role]}" for role in ROLES if _is_plain_text(defaults.get(role))),
    ]
    if not is_fast:
        return rows
    return rows + _own_rows(found) + (_pipeline_rows(found) if IS_VERSION_5 else _version_4_rows(found, defaults))


def _is_plain_text(value: object) -> bool:
    return isinstance(value, str) and value != "" and value.isprintable()


def tokenizer_records() -> Records:
    suffixes = ("Tokenizer", "TokenizerFast", "Backend")
    names = {name.removesuffix("Fast") for name in dir(transformers) if name.endswith(suffixes)}
    classes = {name: _class_named(name) for name in names | {"BloomTokenizer"}}
    return {f"tokenizer {name}": _rows(found) for name, found in classes.items() if found and name != "AutoTokenizer"}
