"""The models, settings and degrees of parallelism that megatron_saves.py saves."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import megatron_imitations as imitate
import torch
import twins
from twins import rope

FORMATS = {"dist": "torch_dist", "torch": "torch"}
BARE = {"beside": False, "outcome": "unsafe"}
BF16 = {"dtype": torch.bfloat16}
TIED = {"tie_word_embeddings": True}
WIDE = {"num_attention_heads": 8, "num_key_value_heads": 4}
VIRTUAL = "--no-overlap-p2p-communication --num-virtual-stages-per-pipeline-rank 2"


@dataclass
class Case(twins.Case):
    flags: str = ""
    since: tuple = (0, 13)
    edit: Callable | None = None
    formats: tuple = tuple(FORMATS)


def case(name, about, family, flags="", tp=1, pp=1, ep=1, etp=None, dp=1, layers=2, config=None, **others):
    sizes = f"--tensor-model-parallel-size {tp} --pipeline-model-parallel-size {pp} --expert-model-parallel-size {ep}"
    sizes += f" --expert-tensor-parallel-size {etp}" if etp else ""
    ranks = max(tp, ep * (etp or tp)) * pp * dp
    config = {"num_hidden_layers": layers} | (config or {})
    return Case(name, about, family, ranks, config, flags=f"{sizes} {flags}", **others)


def refused(name, flags, family="llama", **others):
    about = f"Trained with {flags}, which the config beside it does not say"
    return case(f"refuse-{name}", about, family, flags, outcome="refused", **others)


# fmt: off
LAYOUTS = [
    case("llama-tp4", "Four tensor ranks, a group each", "llama", tp=4, config=WIDE | rope(500000.0), **BF16),
    case("llama-tp4-2groups", "Fewer query groups than tensor ranks", "llama", tp=4, since=(0, 16),
         config={"num_attention_heads": 8}),
    case("llama-tp2-mha-bare", "No grouped queries", "llama", tp=2, config={"num_key_value_heads": 4}, **BARE),
    case("llama-tp4-padding", "The last three tensor ranks hold only the vocabulary's padding", "llama",
         "--make-vocab-size-divisible-by 128", tp=4, config=WIDE | TIED),
    case("mistral-pp3", "Three stages and twelve layers", "mistral", pp=3, layers=12),
    case("qwen2-tp2-pp2-tied", "Biased queries, keys and values; the last stage repeats the embedding", "qwen2",
         tp=2, pp=2, layers=4, config=TIED, **BF16),
    case("qwen2-tp2-dp2-bare", "Biased queries, keys and values", "qwen2", tp=2, dp=2, config=rope(1e6), **BARE),
    case("qwen3-tp2-tied-bare", "Heads wider than the model", "qwen3", tp=2,
         config=TIED | {"head_dim": 16, "rms_norm_eps": 1e-3}, **BARE),
    case("qwen3-pp3-vp2", "Two virtual stages on each of three", "qwen3", VIRTUAL, pp=3, layers=12, config=TIED),
    case("llama-tp2-pp2-vp2", "Virtual stages with tensor ranks", "llama",
         "--num-layers-per-virtual-pipeline-stage 2", tp=2, pp=2, layers=8),
    case("llama-pp3-uneven", "Stages of 1, 3 and 2 layers", "llama",
         "--decoder-first-pipeline-num-layers 1 --decoder-last-pipeline-num-layers 2", pp=3, layers=6),
    case("llama-pp3-vp2-uneven", "Virtual stages of 1, 3 and 2 layers", "llama",
         f"{VIRTUAL} --decoder-first-pipeline-num-layers 2 --decoder-last-pipeline-num-layers 4", pp=3, layers=12),
    case("llama-pp3-accounted", "The embedding and the loss count as layers", "llama",
         "--account-for-embedding-in-pipeline-split --account-for-loss-in-pipeline-split", pp=3, layers=4),
    case("qwen3-pp2-layout", "A layout string, whose last chunk has no layer", "qwen3",
         "--pipeline-model-parallel-layout Et|ttt|tt|L", pp=2, layers=6),
    case("mixtral-ep4", "An expert on each rank", "mixtral", ep=4, **BF16),
    case("mixtral-tp2-bare", "Experts cut by the tensor ranks", "mixtral", tp=2, **BARE),
    case("mixtral-tp2-ep2", "Experts spread, and cut by the tensor ranks", "mixtral", tp=2, ep=2),
    case("qwen3moe-pp2-ep2-bare", "Twelve experts in two stages", "qwen3_moe", pp=2, ep=2, layers=4,
         config={"num_experts": 12, "num_experts_per_tok": 3}, **BARE),
    case("qwen3moe-tp2-ep2-etp1", "Whole experts, on two ranks", "qwen3_moe", tp=2, ep=2, etp=1),
    case("qwen3moe-tp2-ep4-etp1", "Attention is cut and experts are whole", "qwen3_moe", tp=2, ep=4, etp=1, **BF16),
    case("qwen3moe-tp4-ep2-etp2", "Experts are cut less than attention", "qwen3_moe", tp=4, ep=2, etp=2, config=WIDE),
    case("qwen3moe-tp2-etp1", "Each tensor rank holds all experts whole", "qwen3_moe", tp=2, etp=1,
         since=(0, 21)),  # Older versions do not write the second rank.
    case("qwen3moe-tp2-pp2-ep2", "Every kind of rank", "qwen3_moe", tp=2, pp=2, ep=2, config=TIED),
    case("qwen3moe-mixed-bare", "Only some layers have experts", "qwen3_moe", "--moe-layer-freq [0,1,0,1]", pp=2,
         layers=4, config={"mlp_only_layers": [0, 2]}, **BARE),
    case("qwen3moe-etp2", "Only the experts are cut", "qwen3_moe", etp=2, formats=("dist",)),
    case("refuse-etp2", "Only the experts are cut, so two ranks write one file and half of each expert is lost",
         "qwen3_moe", etp=2, beside=False, outcome="refused", formats=("torch",)),
    case("qwen2-te-tp2-pp2", "Transformer Engine's names, imitated", "qwen2", tp=2, pp=2, edit=imitate.engine_names,
         formats=("torch",)),
    case("qwen3moe-te-tp2-ep2", "Transformer Engine's names and grouped experts, imitated", "qwen3_moe", tp=2, ep=2,
         config={"num_experts": 24}, edit=imitate.engine_names),
    case("qwen3-swift-tp2", "The arguments of ms-swift, imitated", "qwen3", tp=2, edit=imitate.swift_arguments,
         formats=("dist",)),
    case("refuse-zero-centred", "Zero-centred norms, imitated", "llama", edit=imitate.zero_centred, beside=False,
         outcome="refused", formats=("torch",)),
    case("smollm2-tp3", "A pretrained model", "HuggingFaceTB/SmolLM2-135M-Instruct", tp=3, tolerance=2e-3, **BF16,
         since=(0, 21)),
]
SETTINGS = [
    case("llama-scaled-rope", "Llama 3's RoPE scaling", "llama", "--use-rope-scaling", config=rope(1e4, 8.0)),
    case("llama-scaled-rope-bare", "Llama 3's RoPE scaling", "llama", "--use-rope-scaling", config=rope(1e4, 8.0),
         **BARE),
    case("mistral-window", "A sliding window", "mistral", "--window-size 7,0", config={"sliding_window": 8},
         since=(0, 15)),
    case("mistral-window-bare", "A sliding window", "mistral", "--window-size 7,0", config={"sliding_window": 8},
         since=(0, 15), **BARE),
    case("qwen3moe-pre-softmax-bare", "The chosen experts' weights do not add up to 1", "qwen3_moe",
         "--moe-router-pre-softmax", config={"norm_topk_prob": False}, **BARE),
    refused("interleaved", "--rotary-interleaved"),
    refused("partial-rotary", "--rotary-percent 0.5"),
    refused("scaled-rope", "--use-rope-scaling"),
    case("other-rope-base", "The config has another RoPE base than the run", "llama", config=rope(5e5),
         outcome="unsafe", misstated=rope(1e4)),
    refused("window", "--window-size 7,0", since=(0, 15)),
    refused("no-rope-layers", "--no-rope-freq 2"),
    refused("output-gate", "--attention-output-gate", since=(0, 16)),
    refused("softmax-offset", "--softmax-type off-by-one", since=(0, 15)),
    refused("clamped-swiglu", "--activation-func-clamp-value 1", "qwen3_moe", since=(0, 15)),
    refused("sigmoid-router", "--moe-router-score-function sigmoid", "qwen3_moe"),
    refused("scaled-router", "--moe-router-topk-scaling-factor 2.5", "qwen3_moe"),
    refused("pre-softmax", "--moe-router-pre-softmax", "mixtral"),
    refused("shared-expert", "--moe-shared-expert-intermediate-size 24", "qwen3_moe"),
]
# fmt: on


def cases_for(version):
    """Each layout in all of its formats, and each setting in one."""
    pairs = [(one, short) for one in LAYOUTS for short in one.formats]
    pairs += [(one, list(FORMATS)[number % 2]) for number, one in enumerate(SETTINGS)]
    return [
        replace(
            one,
            name=f"megatron{version[0]}{version[1]}-{short}-{one.name}",
            about=f"Megatron's {FORMATS[short]} format. {one.about}.",
            flags=f"{one.flags} --ckpt-format {FORMATS[short]}",
        )
        for one, short in pairs
        if version >= one.since
    ]
