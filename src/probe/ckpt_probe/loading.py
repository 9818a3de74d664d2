"""Loads each part of a folder as its user would, and records what the library says."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers
from packaging.version import Version
from transformers.models.auto import modeling_auto

from .isolation import NotRun
from .stacking import LazyStacking

SAFELY = {"trust_remote_code": False, "local_files_only": True}
LIBRARY = Version(transformers.__version__).release
MOST_NAMES = 2000
OUT_OF_MEMORY = "the run ran out of memory"

# Each kind that is run, with its table of classes, and how names outside that table end if they mean such a model.
KINDS = [
    ("causal", "MODEL_FOR_CAUSAL_LM_MAPPING_NAMES", ("ForCausalLM", "LMHeadModel")),
    ("vision-language", "MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES", ()),
    ("encoder-decoder", "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES", ("WithLMHeadModel",)),
    ("masked", "MODEL_FOR_MASKED_LM_MAPPING_NAMES", ("ForMaskedLM",)),
]


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def words_of(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:900]


def unmasked(error: BaseException) -> BaseException:
    """Without protobuf, transformers asks for it whatever went wrong in a tokenizer."""
    frames = traceback.extract_tb(error.__traceback__)
    is_mask = any(frame.name == "import_protobuf_decode_error" for frame in frames)
    return error.__context__ if is_mask and error.__context__ else error


def obstacle_in(error: BaseException, part: str) -> str:
    """Why an error is this machine's and not the folder's; empty if it is the folder's."""
    for cause in causes_of(error):
        words = words_of(cause)
        if isinstance(cause, NotRun):
            return str(cause)
        if isinstance(cause, MemoryError) or "allocate memory" in words or "bad_alloc" in words:
            return OUT_OF_MEMORY
        if "trust_remote_code" in words.lower():
            return f"its {part} needs the folder's own code, which is never run"
        if isinstance(cause, ImportError):
            return f"its {part} needs a package that is not installed: {words[:300]}"
        if "couldn't connect" in words or type(cause).__name__ in ("OfflineModeIsEnabled", "LocalEntryNotFoundError"):
            return f"its {part} needs files from the network"
    return ""


def class_for(config: Any) -> tuple[str, Any]:
    """The kind of model, and the class that the config names or else the one that an Auto class would take."""
    name = str((config.architectures or [""])[0])
    named = getattr(transformers, name, None)
    if not (isinstance(named, type) and issubclass(named, transformers.PreTrainedModel)):
        named = None
    if named is None and any(key.startswith("AutoModel") for key in getattr(config, "auto_map", None) or ()):
        raise NotRun("it needs the folder's own code, which is never run")
    for kind, table, endings in KINDS:
        usual = getattr(modeling_auto, table, {}).get(config.model_type)
        if usual == name or (isinstance(usual, str) and name.endswith(endings)):
            if kind == "vision-language" and config.is_encoder_decoder:
                continue
            return kind, getattr(transformers, usual)
    if named is None and config.model_type not in modeling_auto.MODEL_MAPPING_NAMES:
        raise NotRun("its config names no class of transformers")
    return "other", named or transformers.AutoModel


class Loader:
    """Each part is None if it is absent or failed. `facts` says which."""

    def __init__(self, request: dict[str, Any], facts: dict[str, Any]) -> None:
        self.request, self.facts = request, facts
        self.is_quantized = False
        self.has_own_code = False

    def attempt(self, part: str, load: Callable[[], Any]) -> Any:
        try:
            return load()
        except KeyboardInterrupt:
            raise
        except BaseException as raised:  # a panic in Rust is no Exception
            error = unmasked(raised)
            obstacle = obstacle_in(error, part)
            if not obstacle and part == "model" and self.is_quantized:
                obstacle = f"this installation does not load its quantization on a CPU: {words_of(error)[:300]}"
            if not obstacle and part in ("config", "model") and self.has_own_code:
                obstacle = "it needs the folder's own code, which is never run"
            if obstacle:
                self.facts["obstacles"].append(obstacle)
            else:
                is_certain = type(error).__name__ in ("TemplateSyntaxError", "TemplateAssertionError")
                self.facts["failures"].append({"part": part, "words": words_of(error), "is_certain": is_certain})
            return None

    def config(self) -> Any:
        folder = self.request["model"]
        written, _ = transformers.PretrainedConfig.get_config_dict(folder, local_files_only=True)
        self.has_own_code = any(key.startswith(("AutoModel", "AutoConfig")) for key in written.get("auto_map") or ())
        self.is_quantized = any(
            isinstance(part, dict) and part.get("quantization_config") for part in (written, written.get("text_config"))
        )
        self.facts.update(has_own_code=self.has_own_code, is_quantized=self.is_quantized)
        return transformers.AutoConfig.from_pretrained(folder, **SAFELY)

    def tokenizer(self) -> Any:
        return transformers.AutoTokenizer.from_pretrained(self.request["tokenizer"], **SAFELY)

    def processor(self) -> Any:
        return transformers.AutoProcessor.from_pretrained(self.request["processor"], **SAFELY)

    def model(self, config: Any) -> Any:
        # In any other dtype than that of the files, the weights would be copied and not mapped.
        try:
            return self.model_in("auto" if self.is_quantized else getattr(torch, self.request["dtype"]), config)
        except RuntimeError as error:
            if self.is_quantized or not any(name in str(error) for name in ("BFloat16", "Half")):
                raise
        return self.model_in(torch.float32, config)  # some classes cannot be built in 16 bits

    def model_in(self, dtype: Any, config: Any) -> Any:
        self.refuse_unsafe_torch()
        kind, model_class = class_for(config)
        options = {"dtype" if LIBRARY >= (4, 56) else "torch_dtype": dtype}
        options["attn_implementation"] = None  # the library's own choice, whatever the config asks for
        if self.request["variant"]:
            options["variant"] = self.request["variant"]
        if LIBRARY >= (5,):
            options["experts_implementation"] = "eager"  # which takes one expert at a time
        if model_class is transformers.AutoModel:
            options["trust_remote_code"] = False
        with contextlib.nullcontext() if self.is_quantized else LazyStacking():
            model, report = model_class.from_pretrained(
                self.request["model"], output_loading_info=True, local_files_only=True, **options
            )
        if self.is_quantized and getattr(model, "hf_quantizer", None) is None:
            raise NotRun("the installed library does not know its quantization")
        self.facts.update(kind=kind, class_name=type(model).__name__)
        # A stand-in for an unknown class cannot be expected to fit.
        if model_class is not transformers.AutoModel:
            self.note_keys(report["missing_keys"], report["unexpected_keys"])
        return model.eval()

    def diffusers_model(self) -> Any:
        import diffusers

        self.facts.update(library="diffusers", version=diffusers.__version__)
        folder = self.request["model"]
        with open(os.path.join(folder, "config.json"), encoding="utf-8") as file:
            name = str(json.load(file).get("_class_name"))
        named = getattr(diffusers, name, None)
        if not (isinstance(named, type) and issubclass(named, diffusers.ModelMixin)):
            raise NotRun(f"the installed diffusers has no model {name[:100]}")
        self.refuse_unsafe_torch()
        model_class: Any = named
        model, report = model_class.from_pretrained(
            folder,
            torch_dtype=getattr(torch, self.request["dtype"]),
            variant=self.request["variant"] or None,
            output_loading_info=True,
            local_files_only=True,
        )
        self.facts.update(kind="other", class_name=name)
        self.note_keys(report["missing_keys"], report["unexpected_keys"])
        return model

    def refuse_unsafe_torch(self) -> None:
        if self.request["has_pickles"] and Version(torch.__version__).release < (2, 6):
            raise NotRun("torch before 2.6 cannot read a pickle safely")

    def with_adapter(self, model: Any) -> Any:
        """PEFT changes the model in place, and that is what is run."""
        if importlib.util.find_spec("peft") is None:
            raise NotRun("an adapter needs peft, which is not installed")
        import peft

        folder = self.request["adapter"]
        config = peft.PeftConfig.from_pretrained(folder)
        if config.is_prompt_learning or config.peft_type == "XLORA":
            raise NotRun("adapters of its kind are not run")
        wanted = {"causal": "CAUSAL_LM", "vision-language": "CAUSAL_LM", "encoder-decoder": "SEQ_2_SEQ_LM"}
        if config.task_type and config.task_type != wanted.get(self.facts["kind"]):
            raise NotRun("the adapter is for another task than writing text")
        # As the training script must have done, for new tokens.
        if rows := self.request["embedding_rows"]:
            if rows != model.get_input_embeddings().weight.shape[0]:
                model.resize_token_embeddings(rows)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            peft.PeftModel.from_pretrained(model, folder, config=config, torch_device="cpu")
        for warning in said:
            if "missing adapter keys" in str(warning.message):
                self.facts["failures"].append({"part": "adapter", "words": str(warning.message)[:900]})
        if os.path.isfile(os.path.join(folder, "generation_config.json")):
            model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        return model.eval()

    def note_keys(self, missing: Any, unexpected: Any) -> None:
        self.facts.update(missing=sorted(missing)[:MOST_NAMES], unexpected=sorted(unexpected)[:MOST_NAMES])
