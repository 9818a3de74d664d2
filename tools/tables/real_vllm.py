"""vLLM's own config, tokenizer, loader and LoRA code, on a CPU and without its compiled kernels."""

from __future__ import annotations

import contextlib
import gc
import inspect
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    HF_HUB_OFFLINE="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_LOGGING_LEVEL="ERROR",
    TORCHDYNAMO_DISABLE="1",
    OMP_NUM_THREADS="1",
)

import torch
import vllm
import vllm.lora.punica_wrapper.punica_cpu
import vllm.model_executor.models.transformers
import vllm.triton_utils
import vllm.v1.worker.cpu.shm  # replaces CUDA's streams and events
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from vllm.config import set_current_vllm_config
from vllm.distributed import ensure_model_parallel_initialized, init_distributed_environment
from vllm.engine.arg_utils import EngineArgs
from vllm.forward_context import set_forward_context
from vllm.lora.request import LoRARequest
from vllm.lora.worker_manager import LRUCacheWorkerLoRAManager
from vllm.model_executor.layers import activation, attention
from vllm.model_executor.layers import utils as layer_utils
from vllm.model_executor.layers.fused_moe import unquantized_fused_moe_method as experts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import initialize_model, process_weights_after_loading
from vllm.model_executor.models import registry
from vllm.model_executor.models.interfaces import supports_lora
from vllm.multimodal import MULTIMODAL_REGISTRY
from vllm.platforms import current_platform
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils.torch_utils import set_default_torch_dtype

VERSION: str = vllm.__version__
Tensors = dict[str, torch.Tensor]

registry._run_in_subprocess = lambda function: function()
gc.collect = lambda generation=2: 0  # vLLM calls it often, and each process here is short
for kernel in re.findall(r"torch\.ops\._C\.(\w+)", inspect.getsource(activation)):
    setattr(torch.ops._C, kernel, None)  # layers look their kernels up even when they do not use them


def _attend(layer: Any, *inputs: torch.Tensor, **_: Any) -> torch.Tensor:
    """Plain causal attention over one sequence, in place of the kernel and its cache."""
    queries, keys, values = (one.reshape(len(one), -1, layer.head_size).transpose(0, 1) for one in inputs[:3])
    options = {"is_causal": True, "scale": layer.impl.scale, "enable_gqa": True}
    return torch.nn.functional.scaled_dot_product_attention(queries, keys, values, **options).transpose(0, 1).flatten(1)


def _select_for_experts(*arguments: Any, select: Any = experts.select_unquantized_moe_backend, **options: Any) -> Any:
    """The CPU lacks a kernel for some experts, and loading needs none."""
    try:
        return select(*arguments, **options)
    except (NotImplementedError, ValueError):
        return experts.UnquantizedMoeBackend.CPU, None


attention.Attention.forward = _attend
experts.select_unquantized_moe_backend = _select_for_experts
layer_utils.dispatch_cpu_unquantized_gemm = lambda layer, remove_weight: setattr(
    layer, "cpu_linear", torch.nn.functional.linear
)


def config_of(folder: Path, **options: Any) -> Any:
    arguments = EngineArgs(
        model=str(folder),
        enforce_eager=True,
        use_tqdm_on_load=False,
        max_num_seqs=1,
        compilation_config={"custom_ops": ["none"]},
        **options,
    )
    # The CPU platform asks for Triton, which only running a model needs.
    platform = type(current_platform)
    check = platform.check_and_update_config

    def check_as_with_triton(config: Any) -> None:
        vllm.triton_utils.HAS_TRITON = True
        try:
            check(config)
        finally:
            vllm.triton_utils.HAS_TRITON = False

    platform.check_and_update_config = staticmethod(check_as_with_triton)
    try:
        return arguments.create_engine_config()
    finally:
        platform.check_and_update_config = check


def load_text_side(config: Any) -> None:
    cached_tokenizer_from_config(config.model_config)
    if config.model_config.runner_type == "generate":
        vllm.SamplingParams(**config.model_config.get_diff_sampling_param())


def lacks_processor(config: Any) -> bool:
    """Whether a model for images or sound finds no file for its processor. Tiny ones fail in other ways too."""
    try:
        if config.model_config.is_multimodal_model:
            MULTIMODAL_REGISTRY.create_processor(config.model_config).info.get_hf_processor()
    except Exception as error:
        return isinstance(error, OSError)
    return False


class _Reads(TorchDispatchMode):
    """Notes which of the tensors that pass through `watch` are computed with, or copied into the model."""

    def __init__(self) -> None:
        super().__init__()
        self.offered: Tensors = {}
        self.origins: dict[int, set[str]] = {}
        self.kept: list[Any] = []  # so that no address is used twice
        self.used: set[str] = set()

    def watch(self, tensors: Iterable[tuple[str, torch.Tensor]]) -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in tensors:
            self.offered[name] = own = tensor.clone()
            self.origins[own.untyped_storage().data_ptr()] = {name}
            yield name, own

    def __torch_dispatch__(self, operation: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operation(*args, **kwargs or {})
        inputs = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
        names = {name for one in inputs for name in self.origins.get(one.untyped_storage().data_ptr(), ())}
        for output in tree_leaves(result) if names else ():
            if isinstance(output, torch.Tensor):
                self.origins.setdefault(output.untyped_storage().data_ptr(), set()).update(names)
                self.kept.append(output)
            elif output is not None:
                self.used |= names  # read as a number
        return result

    def used_by(self, model: Any) -> set[str]:
        held = [*model.parameters(), *model.buffers()]
        held += [one for module in model.modules() for one in vars(module).values() if isinstance(one, torch.Tensor)]
        return self.used.union(*(self.origins.get(one.untyped_storage().data_ptr(), ()) for one in held))


class Model:
    """The model that vLLM builds for a config, before any weight is loaded."""

    def __init__(self, config: Any) -> None:
        self.config = config
        self.manager: Any = None
        with self._current():
            if not torch.distributed.is_initialized():
                init_distributed_environment(1, 0, f"file://{tempfile.mktemp()}", 0, "gloo")
                ensure_model_parallel_initialized(1, 1)
            self.module = initialize_model(config)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        with (
            set_current_vllm_config(self.config),
            set_default_torch_dtype(self.config.model_config.dtype),
            torch.no_grad(),
        ):
            yield

    def offer(self, tensors: Tensors) -> set[str]:
        """The names whose values end up in the model. Raises what vLLM raises."""
        with self._current(), _Reads() as reads:
            self.module.load_weights(reads.watch(tensors.items()))
        return set(reads.used_by(self.module))

    def blank(self) -> None:
        for parameter in self.module.parameters():
            if parameter.is_floating_point():
                parameter.data.fill_(torch.nan)

    def unfilled(self) -> list[str]:
        """The weights that got no values since `blank`. Scales and the like are computed later."""
        named = self.module.named_parameters()
        return [name for name, one in named if name.endswith(("weight", "bias")) and one.float().isnan().any()]

    def load(self) -> tuple[Tensors, set[str]]:
        """Loads the folder with vLLM's loader. Gives the last tensor of each name, and the names that were used."""
        loader = get_model_loader(self.config.load_config)
        read_all = loader.get_all_weights
        with self._current(), _Reads() as reads:
            loader.get_all_weights = lambda *arguments: reads.watch(read_all(*arguments))
            loader.load_weights(self.module, self.config.model_config)
        return reads.offered, reads.used_by(self.module)

    def logits(self, ids: torch.Tensor) -> torch.Tensor:
        with self._current():
            process_weights_after_loading(self.module, self.config.model_config, torch.device("cpu"))
            with set_forward_context(None, self.config):
                states = self.module(input_ids=ids, positions=torch.arange(len(ids)))
            logits: torch.Tensor = self.module.compute_logits(states).float()
        return logits

    def takes_lora(self) -> bool:
        return bool(supports_lora(self.module))

    def options_for_lora(self) -> dict[str, Any]:
        """A LoRA on experts needs a GPU, so beside them only the other matrices get one."""
        layers = dict(self.module.named_modules())
        if not any(name.endswith(".experts") for name in layers):
            return {"enable_lora": True}
        linear = [name for name, layer in layers.items() if isinstance(layer, LinearBase) and ".experts." not in name]
        return {"enable_lora": True, "lora_target_modules": tuple(sorted({name.rsplit(".")[-1] for name in linear}))}

    def updated_by(self, adapter: Path) -> int:
        """How many matrices the adapter changes. Raises what vLLM raises."""
        with self._current():
            if self.manager is None:
                self.manager = LRUCacheWorkerLoRAManager(
                    self.config, torch.device("cpu"), self.module.embedding_modules
                )
                self.manager.create_lora_manager(self.module, self.config)
            self.manager.remove_all_adapters()
            self.manager.add_adapter(LoRARequest("adapter", 1, str(adapter)))
        layers = {id(layer): layer for layer in self.manager._adapter_manager.modules.values()}.values()
        stacks = [stack for layer in layers for name, stack in vars(layer).items() if name.endswith("lora_b_stacked")]
        return sum(bool(one.any()) for one in tree_leaves(stacks))
