"""Offers the tiny saves of a class to a target, whole and changed, and writes what it did as rows of a table."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
import transformers
from encode import Encoder, row
from globs import pattern_of
from safetensors.torch import load_file, save_file
from table import Records, read_records, write_records
from tiny_models import Json
from tiny_saves import saves_in, with_text_settings

TABLES = Path(__file__).resolve().parents[2] / "rules/data/targets"
WRITERS = ("5.27", "4.57")
Tensors = dict[str, torch.Tensor]
TAKES, SKIPS, DROPS, REFUSES = "takes", "skips", "drops", "refuses"
PREDICTION_FIELDS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
# Values for fields that published configs have, and that transformers does not write.
FILLERS: Json = {
    "position_embedding_type": "absolute",
    "n_ctx": 32,
    "rotary_dim": 16,
    "block_dim": 32,
    "block_ff_dim": 16,
    "conv_dim": 32,
    "mla_scale_q_lora": True,
    "mla_scale_kv_lora": True,
    "head_dim": 16,
    "first_k_dense_replace": 1,
    "n_shared_experts": 1,
    "norm_topk_prob": True,
    "scoring_func": "sigmoid",
    "score_func": "sigmoid",
    "route_norm": True,
    "decoder_start_token_id": 0,
}
# What older releases stored besides, and the modules that had it.
LEFTOVERS = {"rotary_emb.inv_freq": "attn|attention", "masked_bias": "attn|attention", "position_ids": "embeddings"}
LEFTOVERS |= {"bias": "attn|attention", "causal_mask": "attn"}


class UnsupportedError(Exception):
    """The target has no such class. The arguments are the cells of the row that says so."""


class LackingFieldError(Exception):
    """The target reads a field that the config lacks. The argument is its name."""


@dataclass
class Observation:
    outcomes: dict[str, str]  # by name: TAKES, SKIPS or REFUSES. One that failed for its shape is left out.
    is_whole: bool  # the target's model got all of its weights

    def works(self) -> bool:
        return self.is_whole and REFUSES not in self.outcomes.values()


class Target(Protocol):
    def observe(self, folder: Path, tensors: Tensors) -> Observation:
        """The folder holds these tensors."""


@dataclass(eq=False)
class Save:
    folder: Path
    config: Json
    tensors: Tensors

    @staticmethod
    def read(folder: Path) -> Save:
        return Save(folder, json.loads((folder / "config.json").read_text()), load_file(folder / "model.safetensors"))

    def skeleton(self) -> torch.nn.Module:
        config = transformers.AutoConfig.from_pretrained(self.folder)
        with torch.device("meta"):
            model: torch.nn.Module = getattr(transformers, self.config["architectures"][0])(config)
        return model


@dataclass
class Entry:
    rows: list[str] = field(default_factory=list)
    lists: dict[str, list[str]] = field(default_factory=dict)  # long ones, which classes share
    remark: str = ""  # why it was not tried


def last_layer_of(tensors: Tensors) -> tuple[str, int]:
    """The start of the names of the language model's layers, and the last one's number."""
    stacks = [re.match(r"(.*?\.?)(\d+)\.", name) for name in tensors if not re.search("vis|audio|image", name)]
    return max(((found[1], int(found[2])) for found in stacks if found), key=lambda one: ("layer" in one[0], one[1]))


def one_more_layer(tensors: Tensors) -> Tensors:
    stack, last = last_layer_of(tensors)
    start = f"{stack}{last}."
    return {f"{stack}{last + 1}.{name[len(start) :]}": one for name, one in tensors.items() if name.startswith(start)}


class Study:
    def __init__(self, target: Target, zoo: Path, name: str, scratch: Path) -> None:
        self.target, self.scratch = target, scratch
        self.saves = [Save.read(folder) for writer in WRITERS for folder in saves_in(zoo / writer, name)]
        self.fields: Json = {}
        self.names: dict[str, str] = {}
        self.working: list[Save] = []

    def folder_of(self, save: Save, tensors: Tensors | None = None, **changes: object) -> Path:
        """A copy of the save. Loaders cache by path, so each path keeps its content."""
        text = json.dumps(with_text_settings(save.config, self.fields | changes))
        tensors = tensors or save.tensors
        folder = self.scratch / str(abs(hash((text, *tensors))))
        if not folder.exists():
            shutil.copytree(save.folder, folder)
            (folder / "config.json").write_text(text)
            save_file({name: one.clone() for name, one in tensors.items()}, folder / "model.safetensors")
        return folder

    def observe(self, save: Save, tensors: Tensors, **changes: object) -> Observation:
        while True:
            try:
                return self.target.observe(self.folder_of(save, tensors, **changes), tensors)
            except LackingFieldError as error:
                if error.args[0] in self.fields or error.args[0] not in FILLERS:
                    raise
                self.fields[error.args[0]] = FILLERS[error.args[0]]

    def _note(self, outcomes: dict[str, str]) -> None:
        for name, outcome in outcomes.items():
            if outcome == TAKES or pattern_of(name) not in self.names:
                self.names[pattern_of(name)] = outcome

    def _judged(self, save: Save, found: Observation) -> dict[str, str]:
        """A skipped tensor may be idle. It is lost if a switch added it, or if the target's model has a gap."""
        stack, _ = last_layer_of(save.tensors)
        skipped = [name for name, one in found.outcomes.items() if one == SKIPS and pattern_of(name) not in self.names]
        if save.folder.name in ("switched", "other-tie") or (self.working and not found.is_whole):
            return found.outcomes | dict.fromkeys(skipped, DROPS)
        # In a layer, that may depend on a field that only published configs have.
        return found.outcomes | {name: "untried" for name in skipped if name.startswith(stack)}

    def _try_saves(self) -> None:
        seen: list[set[str]] = []
        for save in self.saves:
            if (patterns := set(map(pattern_of, save.tensors))) in seen and self.working:
                continue
            try:
                found = self.observe(save, save.tensors)
            except Exception:
                if save is self.saves[0]:
                    raise
                continue
            seen.append(patterns)
            self._note(self._judged(save, found))
            if found.works():
                self.working.append(save)
        if not self.working:
            raise ValueError("no save loads whole")

    def _tie_rows(self) -> Iterator[str]:
        """A tied model may store its embedding, its head, or both."""
        for other in (one for one in self.saves if one.folder.name == "other-tie"):
            plain = next(one for one in self.saves if one.folder == other.folder.with_name("plain"))
            tied, untied = sorted((plain, other), key=lambda one: len(one.tensors))
            heads = [name for name in untied.tensors if name not in tied.tensors and name.endswith("weight")]
            shape = untied.tensors[heads[0]].shape if len(heads) == 1 else None
            sources = [name for name, one in tied.tensors.items() if one.shape == shape and "per_layer" not in name]
            if len(sources) != 1 or not (tied in self.working or untied in self.working):
                continue
            both = tied.tensors | {heads[0]: tied.tensors[sources[0]].clone()}
            only_head = {name: one for name, one in both.items() if name != sources[0]}
            for stored, tensors in (("embedding", tied.tensors), ("head", only_head), ("both", both)):
                found = self.observe(tied, tensors)
                yield row(
                    "tied",
                    stored,
                    REFUSES if REFUSES in found.outcomes.values() else TAKES if found.is_whole else DROPS,
                )
            return

    def _try_other_spellings(self, save: Save) -> None:
        prefix = f"{save.skeleton().base_model_prefix}."
        has_prefix = any(name.startswith(prefix) for name in save.tensors)
        usual = {name.removeprefix(prefix) if has_prefix else prefix + name: name for name in save.tensors}
        found = self.observe(save, {name: save.tensors[usual[name]] for name in usual}).outcomes
        lost = [name for name in found if found[name] == SKIPS and self.names.get(pattern_of(usual[name])) == TAKES]
        self._note(found | dict.fromkeys(lost, DROPS))

    def _extra_rows(self, save: Save) -> Iterator[str]:
        """What it does with tensors that transformers has no place for."""
        stack, _ = last_layer_of(save.tensors)
        modules = {name.rsplit(".", depth)[0] for name in save.tensors for depth in (1, 2)}
        leftovers = {
            f"{module}.{leaf}": torch.arange(128)[None] if leaf == "position_ids" else torch.ones(8)
            for leaf, owner in LEFTOVERS.items()
            for module in sorted(modules)
            if re.search(f"({owner})$", module) and f"{module}.weight" not in save.tensors
        }
        linear = next(
            name
            for name, one in sorted(save.tensors.items())
            if name.startswith(stack) and name.endswith(".weight") and one.ndim == 2 and "expert" not in name
        )
        kinds = {"*._extra_state": linear.replace(".weight", "._extra_state"), "mtp.*": "mtp.fc.weight"}
        if (bias := linear.replace(".weight", ".bias")) not in save.tensors:
            kinds[f"{stack}#.*.bias"] = bias
        kinds |= {f"{stack}#.*": f"{stack}0.stranger.weight", "*": "stranger.weight"}
        strangers = {name: torch.ones(len(save.tensors[linear])) for name in kinds.values()}
        outcomes = self.observe(save, save.tensors | leftovers | strangers).outcomes
        self._note({name: outcomes[name] for name in leftovers if name in outcomes})
        yield from (row("extra", glob, outcomes[name]) for glob, name in kinds.items() if name in outcomes)
        layer = one_more_layer(save.tensors)
        for kind, changes in (("layer", {}), ("prediction-layer", {PREDICTION_FIELDS[0]: 1})):
            outcomes = self.observe(save, save.tensors | layer, **changes).outcomes
            found = {outcomes.get(name) for name in layer}
            yield row("surplus", kind, next(one for one in (REFUSES, TAKES, SKIPS) if one in found))

    def entry(self) -> Entry:
        """Raises if no save of the class works."""
        try:
            self._try_saves()
        except ValueError:
            if not any("e_score_correction_bias" in name for name in self.saves[0].tensors):
                raise
            self.fields["topk_method"] = "noaux_tc"  # without it, vLLM builds a router that has no such bias
            self.names.clear()
            self._try_saves()
        entry = Entry([row("needs", name) for name in self.fields])
        first = self.working[0]
        # An experiment that cannot be made leaves its rows out, and so its question unchecked.
        for rows in (self._tie_rows(), self._extra_rows(first)):
            with contextlib.suppress(Exception):
                entry.rows.extend(rows)
        with contextlib.suppress(Exception):
            self._try_other_spellings(first)
        entry.lists["names"] = [row(name, outcome) for name, outcome in sorted(self.names.items())]
        return entry


def write_table(name: str, entries: dict[str, Entry], others: Records | None = None) -> None:
    """Without the other records, it replaces only these entries."""
    path, encoder = TABLES / f"{name}.txt", Encoder()
    records = others or read_records(path)
    for key, entry in entries.items():
        records[f"class {key}"] = entry.rows + [row(kind, encoder.share(rows)) for kind, rows in entry.lists.items()]
        if entry.remark:
            print(f"{key}: {entry.remark}")
    in_use = {text.split("\t")[-1] for rows in records.values() for text in rows}
    write_records(
        path, {key: rows for key, rows in (records | encoder.shared).items() if key[0] != "#" or key in in_use}
    )
    print(f"{name}: {len(entries)} classes, {sum('names' in entry.lists for entry in entries.values())} of them loaded")
